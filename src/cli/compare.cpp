#include <algorithm>
#include <cmath>

#include "cli/commands.hpp"
#include "core/error.hpp"
#include "report/table.hpp"
#include "runtime/caches.hpp"
#include "tuner/statistics.hpp"

namespace sparsesmith::cli {
namespace {

/// Two tunes of one problem differ by this much, however steady each one's own samples were.
constexpr double between_runs = 0.03;

/// The newest of each device and problem.
std::vector<Winner> standing_winners(const std::string& path, const Filter& filter) {
  std::vector<Winner> winners;
  std::vector<Winner> all = open_existing(path).winners();
  std::ranges::stable_sort(all, {}, [](const Winner& winner) { return winner.run.started_at; });
  for (const Winner& winner : all) {
    if (!filter.admits(winner.run)) continue;
    std::erase_if(winners, [&](const Winner& older) {
      return older.run.problem == winner.run.problem && older.run.device == winner.run.device;
    });
    winners.push_back(winner);
  }
  return winners;
}

std::string verdict_on(const Winner& a, const Winner& b) {
  if (a.run.workload != b.run.workload) return "other indices";
  if (a.run.batch != b.run.batch) return "other batch";
  const bool differs = std::abs(b.timing.time_us / a.timing.time_us - 1) > between_runs &&
                       (beats(a.timing, b.timing) || beats(b.timing, a.timing));
  if (!differs) return "same";
  if (!a.noise.empty() || !b.noise.empty()) return "noisy";
  if (b.timing.time_us < a.timing.time_us) return "faster";
  return a.run.device == b.run.device ? "REGRESSION" : "slower";
}

}  // namespace

int compare_command(const Invocation& invocation) {
  const std::vector<std::string>& files = invocation.options.files;
  const std::vector<Winner> first = standing_winners(files[0], invocation.filter()),
                            second = standing_winners(files[1], invocation.filter());
  Table table({"problem", "pass", "device", ">A", ">B", ">change", "verdict", "family"});
  int shared = 0, regressions = 0;
  const auto either = [](const std::string& a, const std::string& b) { return a == b ? a : a + " -> " + b; };
  for (const Winner& a : first) {
    const auto same_problem = [&](const Winner& b) { return b.run.problem == a.run.problem; };
    auto b = std::ranges::find_if(
        second, [&](const Winner& w) { return same_problem(w) && w.run.device == a.run.device; });
    if (b == second.end()) b = std::ranges::find_if(second, same_problem);
    if (b == second.end()) continue;
    const std::string verdict = verdict_on(a, *b);
    ++shared;
    regressions += verdict == "REGRESSION" ? 1 : 0;
    table.add({title_of(a.run), std::string(name_of(a.run.problem.direction)),
               either(a.run.device, b->run.device), time_text(a.timing.time_us), time_text(b->timing.time_us),
               verdict.starts_with("other")
                   ? "-"
                   : text("{:+.1f}%", 100 * (b->timing.time_us / a.timing.time_us - 1)),
               verdict, either(family_of(a.config), family_of(b->config))});
  }
  print(text("A: {}, {} winners\nB: {}, {} winners\n\n", files[0], first.size(), files[1], second.size()));
  print(shared == 0 ? "They share no problem.\n"
                    : text("{}\n{} shared, {} regression(s)\n", table.text(), shared, regressions));
  require(shared > 0 || !invocation.options.fail_on_regression,
          "--fail-on-regression compared nothing, since {} and {} share no problem", files[0], files[1]);
  return invocation.options.fail_on_regression && regressions > 0 ? 1 : 0;
}

}  // namespace sparsesmith::cli
