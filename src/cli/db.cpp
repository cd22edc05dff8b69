#include <ctime>
#include <filesystem>

#include "cli/agenda.hpp"
#include "core/error.hpp"
#include "report/results.hpp"
#include "report/table.hpp"
#include "runtime/caches.hpp"
#include "runtime/choice.hpp"

namespace sparsesmith::cli {

int db_list_command(const Invocation& invocation) {
  const Store store = invocation.stored_results(/*variable_may_be_absent=*/true);
  const std::vector<Winner> winners = store.winners();
  const std::vector<Miss> misses = store.misses();
  print(text("{}: {} winners, {} trials, {} misses\n", invocation.settings.cache_list(), winners.size(),
             store.trial_count(), misses.size()));
  Table won({"device", "compiler", "problem", "pass", ">time", "indices", "label", "kernel"});
  for (const Winner& winner : winners) {
    const Run& run = winner.run;
    won.add({run.device, run.compiler, title_of(run), std::string(name_of(run.problem.direction)),
             time_text(winner.timing.time_us), run.real_sample ? "real" : "generated", run.label,
             winner.config});
  }
  Table missed({">miss", "device", "missed problem", ">launches", ">time spent", "sample"});
  for (const Miss& miss : misses)
    missed.add({std::to_string(miss.number), miss.device, miss.problem.describe(miss.batch),
                std::to_string(miss.launches), time_text(miss.cost_us), miss.has_sample ? "kept" : "none"});
  if (!winners.empty()) print("\n" + won.text());
  if (!misses.empty()) print("\n" + missed.text());
  if (winners.empty() || !misses.empty()) print("\nRun `sparsesmith tune` to find winners.\n");
  if (!misses.empty())
    print("`sparsesmith tune --missed N` tunes one miss, and `sparsesmith db drop N` forgets one.\n");
  return 0;
}

int db_drop_command(const Invocation& invocation) {
  const Options& options = invocation.options;
  require(options.all == options.missed.empty(),
          "name the misses by their numbers in `sparsesmith db list`, or give --all");
  const std::string absence = absence_of(invocation.settings.db_path);
  require(absence.empty(), "{}", absence);
  Store store(invocation.settings.db_path, invocation.write_access());
  store.atomically([&] {
    for (const Miss& miss : options.all ? store.misses() : misses_named(store, options.missed)) {
      store.forget_miss(miss.device, miss.problem);
      print(text("dropped {} on {}\n", miss.problem.describe(miss.batch), printable(miss.device)));
    }
    store.remove_unused_samples();
  });
  return 0;
}

int db_check_command(const Invocation& invocation) {
  if (const std::string absence = absence_of(invocation.settings.db_path); !absence.empty()) {
    require(!invocation.settings.db_is_named, "{}", absence);
    print(text("{}, so nothing was checked\n", absence));
    return 0;
  }
  const Store store(invocation.settings.db_path, invocation.read_access());
  std::vector<std::string> problems = store.integrity_problems();
  try {
    for (const Winner& winner : store.winners()) {
      if (Config::if_well_formed(winner.config)) continue;
      problems.push_back(
          text("the winner {} of {} is no config", excerpt(winner.config), title_of(winner.run)));
    }
  } catch (const Error&) {
    if (problems.empty()) throw;
  }
  for (const std::string& problem : problems) print(printable(problem) + '\n');
  print(problems.empty() ? text("{}: ok\n", store.path())
                         : text("{}: {} problem(s). `sparsesmith db prune` removes damaged rows; if SQLite "
                                "itself complains, move the "
                                "file away and tune again.\n",
                                store.path(), problems.size()));
  return problems.empty() ? 0 : 1;
}

int db_prune_command(const Invocation& invocation) {
  const std::string& path = invocation.settings.db_path;
  if (const std::string absence = absence_of(path); !absence.empty()) {
    require(!invocation.is_cache_flagged(), "{}", absence);
    print(text("{}: nothing to prune\n", path));
    return 0;
  }
  Store store(path, invocation.write_access());
  const std::uintmax_t bytes = std::filesystem::file_size(path);
  const std::int64_t trials = store.trial_count();
  store.atomically([&] {
    store.remove_unreadable_rows();
    // Which cubins another release's winners use cannot be known here.
    std::optional<std::set<std::string>> in_use;
    if (store.rows_from_later_release() == 0) in_use.emplace();
    for (const Winner& winner : store.winners()) {
      const auto candidate = candidate_of(winner, invocation.platform);
      if (!candidate && Config::if_well_formed(winner.config)) {
        in_use.reset();
      } else if (!candidate) {
        store.remove_winner(winner);
      } else if (in_use) {
        for (const Step& step : candidate->plan.steps)
          in_use->insert(invocation.platform.sources_for(device_of(winner.run)).fingerprint(step.kernel));
      }
    }
    store.remove_history(in_use, std::time(nullptr));
  });
  store.compact();
  print(text("{}: {} winners kept; {} trials removed; {} KB, from {}\n", path, store.winners().size(),
             trials - store.trial_count(), std::filesystem::file_size(path) >> 10, bytes >> 10));
  return 0;
}

}  // namespace sparsesmith::cli
