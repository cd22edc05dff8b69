#include "cli/commands.hpp"
#include "core/text.hpp"
#include "report/results.hpp"
#include "report/table.hpp"

namespace sparsesmith::cli {

int db_list_command(const Invocation& invocation) {
  const Store store(invocation.settings.db_path, invocation.read_access());
  const std::vector<Winner> winners = store.winners();
  const std::vector<Miss> misses = store.misses();
  print(text("{}: {} winners, {} trials, {} misses\n", store.path(), winners.size(), store.trial_count(),
             misses.size()));
  Table won({"device", "compiler", "problem", "pass", ">time", "indices", "label", "kernel"});
  for (const Winner& winner : winners) {
    const Run& run = winner.run;
    won.add({run.device, run.compiler, title_of(run), std::string(name_of(run.problem.direction)),
             time_text(winner.timing.time_us), run.real_sample ? "real" : "generated", run.label,
             winner.config});
  }
  Table missed({"device", "missed problem", "sample"});
  for (const Miss& miss : misses)
    missed.add({miss.device, miss.problem.describe(miss.batch), miss.has_sample ? "kept" : "none"});
  if (!winners.empty()) print("\n" + won.text());
  if (!misses.empty()) print("\n" + missed.text());
  if (winners.empty() || !misses.empty()) print("\nRun `sparsesmith tune` to find winners.\n");
  return 0;
}

}  // namespace sparsesmith::cli
