#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "report/formats.hpp"
#include "report/table.hpp"

namespace sparsesmith {
namespace {

std::string families_of(const Result& result) {
  struct Tally {
    int trials = 0, failed = 0;
    double best_us = 0;
  };
  std::map<std::string, Tally> tallies;
  for (const Trial& trial : result.trials) {
    Tally& tally = tallies[family_of(trial.config)];
    ++tally.trials;
    tally.failed += trial.ok() ? 0 : 1;
    if (trial.ok() && (tally.best_us == 0 || trial.timing.time_us < tally.best_us))
      tally.best_us = trial.timing.time_us;
  }
  Table table({"  family", ">trials", ">failed", ">best"});
  for (const auto& [family, tally] : tallies) {
    table.add({"  " + family, std::to_string(tally.trials), std::to_string(tally.failed),
               time_text(tally.best_us)});
  }
  return table.text();
}

std::string winner_lines(const Winner& winner) {
  const double time = winner.timing.time_us;
  std::string lines = text("  {}\n  {} (spread {:.1f}%, {} samples), {} the default",
                           printable(winner.config), time_text(time), 100 * winner.timing.spread,
                           winner.timing.samples, speedup_text(winner.default_us, time));
  if (winner.classic_us > 0) lines += text(", {} the classic kernel", speedup_text(winner.classic_us, time));
  return lines + (winner.noise.empty() ? "\n" : text("\n  NOISY: {}\n", printable(winner.noise)));
}

}  // namespace

std::string text_report(const std::vector<Result>& results) {
  if (results.empty())
    return "Nothing has been tuned yet. Run `sparsesmith tune`, or name another cache with --db.\n";
  std::string report;
  for (const Result& result : results) {
    const Run& run = result.run;
    report += printable(text("{}, {}", title_of(run), name_of(run.problem.direction))) + '\n';
    report += printable(text("  {}; {}; {}; seed {}{}", run.device, run.compiler, run.workload, run.seed,
                             run.label.empty() ? "" : "; " + run.label)) +
              '\n';
    report +=
        result.winner ? winner_lines(*result.winner) : "  No winner: the search failed or was interrupted.\n";
    report += families_of(result) + '\n';
  }
  return report;
}

}  // namespace sparsesmith
