#include "report/tables.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>

#include "core/text.hpp"

namespace sparsesmith {

std::vector<std::span<const Result>> by_problem(const Report& report) {
  std::vector<std::span<const Result>> problems;
  for (std::span<const Result> rest = report.results; !rest.empty();
       rest = rest.subspan(problems.back().size())) {
    const bool paired = rest.size() > 1 && rest[1].run.device == rest[0].run.device &&
                        rest[1].run.problem == rest[0].run.problem.facing(Direction::backward);
    problems.push_back(rest.first(paired ? 2 : 1));
  }
  return problems;
}

std::string yardstick_heading(const Operation& operation) {
  return operation.declared.yardstick.empty() ? "yardstick" : operation.declared.yardstick;
}

Table summary_table(std::span<const Result> passes) {
  const Run& run = passes.front().run;
  Table table({"pass", "winner", ">time", ">spread", text(">{}/s", run.problem.op->declared.items),
               ">over default", text(">over {}", yardstick_heading(*run.problem.op)), "notes"});
  const auto add = [&](std::string_view pass, const Winner& winner, const std::string& spread,
                       const std::string& notes) {
    const double time = winner.timing.time_us;
    table.add({std::string(pass), family_of(winner.config), time_text(time), spread,
               count_text(time > 0 ? 1e6 * static_cast<double>(run.batch) / time : 0),
               speedup_text(winner.default_us, time), speedup_text(winner.yardstick_us, time), notes});
  };
  for (const Result& result : passes) {
    std::vector<std::string> marks;
    for (const auto& [mark, sentence] : result.marks()) marks.push_back(mark);
    const Winner winner = result.winner.value_or(Winner{});
    add(name_of(result.run.problem.direction), winner,
        result.winner ? text("{:.1f}%", 100 * winner.timing.spread) : "-", join(marks, ", "));
  }
  if (passes.size() == 2 && passes[0].winner && passes[1].winner) {
    const Winner &forward = *passes[0].winner, &backward = *passes[1].winner;
    const auto both = [](double a, double b) { return a > 0 && b > 0 ? a + b : 0; };
    Winner sum;
    sum.timing.time_us = forward.timing.time_us + backward.timing.time_us;
    sum.default_us = both(forward.default_us, backward.default_us);
    sum.yardstick_us = both(forward.yardstick_us, backward.yardstick_us);
    add("both", sum, "", "");
  }
  return table;
}

Table family_table(const Result& result) {
  constexpr std::size_t most = 32;
  Table table({"family", ">trials", ">not timed: spills", ">failed", ">best"});
  std::vector<FamilyTally> tallies = families_of(result);
  tallies.resize(std::min(tallies.size(), most));
  for (const FamilyTally& tally : tallies)
    table.add({tally.family, std::to_string(tally.trials), std::to_string(tally.spilling),
               std::to_string(tally.failed), time_text(tally.best_us)});
  return table;
}

Table live_table(const Report& report) {
  Table table({"problem", "pass", "device", "route", ">launches", ">timed", ">live", ">tuned", ">bandwidth",
               "notes"});
  for (const Live& live : report.live) {
    const LiveTiming& timing = live.timing;
    table.add({timing.problem.describe(std::llround(std::clamp(timing.batch, 0.0, 1e15))),
               std::string(name_of(timing.problem.direction)), timing.device, timing.route,
               std::to_string(timing.launches), std::to_string(timing.samples), time_text(timing.time_us),
               time_text(live.tuned_us),
               bandwidth_text(timing.time_us > 0 ? timing.bytes / timing.time_us : 0),
               live.has_drifted() ? "drifted" : ""});
  }
  return table;
}

std::vector<std::string> drift_notes(const Report& report) {
  std::vector<std::string> notes;
  for (const Live& live : report.live) {
    if (!live.has_drifted()) continue;
    const Problem& problem = live.timing.problem;
    notes.push_back(text(
        "The {} pass of {} takes {:.2f} times its tuned time. Its indices may have changed, the "
        "device may be "
        "shared, or it may be waiting for the host; `sparsesmith tune` searches again.",
        name_of(problem.direction), problem.describe(std::llround(std::clamp(live.timing.batch, 0.0, 1e15))),
        live.timing.time_us / live.tuned_us));
  }
  return notes;
}

std::vector<std::pair<std::string, std::string>> circumstances_of(const Run& run) {
  std::vector<std::pair<std::string, std::string>> all{
      {"device", run.device},
      {"driver", device_of(run).driver},
      {"compiler", run.compiler},
      {"indices", run.workload},
      {"search", text("{}, seed {}, budget {:.3g} s", run.strategy, run.seed, run.budget_s)},
      {"tuned", date_text(run.started_at)},
      {"label", run.label}};
  std::erase_if(all, [](const auto& fact) { return fact.second.empty(); });
  return all;
}

std::string date_text(std::int64_t unix_time) {
  const std::time_t time = unix_time;
  std::tm utc{};
  if (gmtime_r(&time, &utc) == nullptr) return "";
  return text("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z", std::int64_t{utc.tm_year} + 1900, utc.tm_mon + 1,
              utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec);
}

}  // namespace sparsesmith
