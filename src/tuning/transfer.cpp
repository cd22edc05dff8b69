#include "tuning/transfer.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.hpp"
#include "runtime/choice.hpp"
#include "tuner/statistics.hpp"

namespace sparsesmith {
namespace {

/// One problem's winners, with what they rest on.
struct Claim {
  std::vector<Winner> winners;
  bool legal = true, current = true, real_sample = true, clean = true;
  Timing timing{0, 0, 1 << 30};
  std::size_t trials = 0;

  Claim(const Platform& platform, const Store& store, std::vector<Winner> pair) : winners(std::move(pair)) {
    for (const Winner& winner : winners) {
      legal = legal && candidate_of(winner, platform);
      current = current && is_current(winner, platform);
      real_sample = real_sample && winner.run.real_sample;
      clean = clean && winner.noise.empty();
      timing = {timing.time_us + winner.timing.time_us, std::max(timing.spread, winner.timing.spread),
                std::min(timing.samples, winner.timing.samples)};
      trials += store.trials(winner.run.id).size();
    }
  }

  auto standing() const { return std::tuple(legal, winners.size(), current, real_sample, clean); }

  bool is_better_founded_than(const Claim& holder) const {
    if (standing() != holder.standing()) return standing() > holder.standing();
    const Run &ours = winners.front().run, &theirs = holder.winners.front().run;
    if (ours.workload == theirs.workload && ours.batch == theirs.batch) {
      if (beats(timing, holder.timing)) return true;
      if (beats(holder.timing, timing)) return false;
    }
    return trials > holder.trials;
  }
};

std::map<std::string, std::vector<Winner>> by_problem(std::vector<Winner> winners) {
  std::map<std::string, std::vector<Winner>> pairs;
  for (Winner& winner : winners) {
    const Run& run = winner.run;
    pairs[text("{}\n{}\n{}", run.device, run.compiler, run.problem.facing(Direction::forward).key())]
        .push_back(std::move(winner));
  }
  return pairs;
}

/// A config that is not legal here may be another release's. It moves as a stale winner, and is never
/// launched.
bool is_sound(const Winner& winner) {
  return std::isfinite(winner.timing.time_us) && winner.timing.time_us > 0 &&
         Config::if_well_formed(winner.config);
}

}  // namespace

ImportSummary import_winners(const Platform& platform, Store& store, const Store& source) {
  const std::vector<std::string> damage = source.integrity_problems();
  require(damage.empty(), "{} is damaged, so nothing was imported: {}", source.path(),
          damage.empty() ? "" : damage[0]);
  ImportSummary summary;
  store.atomically([&] {
    const auto held = by_problem(store.winners());
    for (const auto& [key, pair] : by_problem(source.winners())) {
      const auto bad = std::ranges::find_if_not(pair, is_sound);
      if (bad != pair.end()) {
        summary.refusals.push_back(text("{} is a damaged winner of {}", excerpt(bad->config),
                                        bad->run.problem.describe(bad->run.batch)));
        continue;
      }
      const auto holder = held.find(key);
      if (holder != held.end() &&
          !Claim(platform, source, pair).is_better_founded_than({platform, store, holder->second})) {
        ++summary.kept;
        continue;
      }
      ++(holder == held.end() ? summary.added : summary.replaced);
      for (const Winner& winner : pair) store.copy_winner(source, winner);
    }
  });
  return summary;
}

void export_winners(const Store& source, const std::vector<Winner>& winners, const std::string& path) {
  Store copy(path, Access::alone);
  copy.atomically([&] {
    for (const Winner& winner : winners) copy.copy_winner(source, winner);
    copy.mark_as_export();
  });
}

}  // namespace sparsesmith
