#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "report/table.hpp"
#include "tuning/recording_file.hpp"

namespace sparsesmith::cli {

int replay_command(const Invocation& invocation) {
  const Options& options = invocation.options;
  require_strategy(options.strategy);
  require(options.seeds <= 10'000, "--seeds is {}; the limit is 10000", options.seeds);
  const Recording recording = read_recording(options.files.front(), options.keep_failures);
  const ReplayOptions how{options.strategy, std::min(options.evaluations, recording.entries().size()),
                          options.lookahead, options.noisy};

  std::vector<Replay> replays(options.seeds);
  parallel_for(std::ssize(replays), usable_cores(), [&](std::int64_t task) {
    const auto i = static_cast<std::size_t>(task);
    replays[i] = replay(recording, how, options.seed + i);
    replays[i].trials = {};
  });
  const auto mean = [&](const auto& figure) {
    double sum = 0;
    for (const Replay& one : replays) sum += figure(one);
    return sum / static_cast<double>(replays.size());
  };
  const auto after = [&](std::size_t evaluations) {
    return mean([&](const Replay& one) { return one.fractions.at(evaluations - 1); });
  };

  nlohmann::ordered_json result{{"strategy", options.strategy},
                                {"configs", recording.entries().size()},
                                {"evals", how.evaluations},
                                {"seeds", options.seeds},
                                {"fraction_of_optimum", after(how.evaluations)}};
  std::string summary = text("{} on {} configs, mean of {} seeds\n", options.strategy,
                             recording.entries().size(), options.seeds);
  Table table({">evaluations", ">of the optimum"});
  for (std::size_t count = 25;; count *= 2) {
    count = std::min(count, how.evaluations);
    table.add({std::to_string(count), text("{:.1f}%", 100 * after(count))});
    result["fraction_after"][std::to_string(count)] = after(count);
    if (count == how.evaluations) break;
  }
  summary += table.text();
  if (options.noisy) {
    const double share = mean([](const Replay& one) { return one.share_of_32_repeats; });
    const double fraction = mean([](const Replay& one) { return one.fraction_with_32_repeats; });
    result["racing"] = {{"share_of_32_repeats", share}, {"fraction_with_32_repeats", fraction}};
    summary += text("Racing took {:.1f}% of the time of 32 repeats each, which would have reached {:.1f}%.\n",
                    100 * share, 100 * fraction);
  }
  print(options.json ? result.dump(2) + '\n' : summary);
  return 0;
}

}  // namespace sparsesmith::cli
