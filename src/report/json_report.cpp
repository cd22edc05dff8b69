#include <algorithm>
#include <cmath>

#include "report/formats.hpp"
#include "report/json.hpp"

namespace sparsesmith {
namespace {

Json problem_json(const Problem& problem, std::int64_t batch) {
  Json json{{"key", problem.key()},
            {"op", problem.op->name()},
            {"direction", name_of(problem.direction)},
            {"batch", batch}};
  for (const Option& option : problem.op->declared.options) {
    json[option.json_field] = option.kind == Option::Kind::count  ? Json(option.number(&problem))
                              : option.kind == Option::Kind::flag ? Json(option.number(&problem) != 0)
                                                                  : Json(option.get(&problem));
  }
  return json;
}

Json result_json(const Result& result) {
  const Run& run = result.run;
  const Winner winner = result.winner.value_or(Winner{});
  const Bandwidth bandwidth = bandwidth_of(result);
  const auto ceiling = [&](const char* fact) { return time_or_null(number_in(run, fact) / 1e3); };
  Json json{
      {"label", run.label},
      {"device", run.device},
      {"driver", device_of(run).driver},
      {"compiler", run.compiler},
      {"preset", run.preset},
      {"problem", problem_json(run.problem, run.batch)},
      {"workload", run.workload},
      {"seed", run.seed},
      {"strategy", run.strategy},
      {"budget_s", run.budget_s},
      {"started_at", run.started_at},
      {"winner", nullptr},
      {"default_time_us", time_or_null(winner.default_us)},
      {"classic_time_us", time_or_null(winner.yardstick_us)},
      {"floor_time_us", time_or_null(bandwidth.floor_us)},
      {"gigabytes_per_second", time_or_null(bandwidth.gathered / 1e3)},
      {"ceilings",
       {{"memory", ceiling("memory_ceiling")}, {"l2", ceiling("l2_ceiling")}, {"l1", ceiling("l1_ceiling")}}},
      {"indices",
       {{"mean_entries", number_in(run, "mean_entries")},
        {"touched_rows", number_in(run, "touched_rows")},
        {"skew", numbers_in(run, "skew")}}}};
  if (result.winner) {
    json["winner"] = timed_config(winner.config, winner.timing);
    json["winner"]["noise"] = winner.noise.empty() ? Json() : Json(winner.noise);
    json["winner"]["stale"] = result.stale;
    json["winner"]["batch_per_second"] = result.rate();
  }
  return json;
}

Json trial_json(const Trial& trial) {
  Json json = timed_config(trial.config, trial.timing);
  json.update({{"status", name_of(trial.verdict)},
               {"registers", trial.resources.registers},
               {"shared_bytes", trial.resources.shared_bytes},
               {"occupancy", trial.resources.occupancy},
               {"elapsed_s", trial.elapsed_s},
               {"log", trial.log}});
  return json;
}

Json live_json(const Live& live) {
  const LiveTiming& timing = live.timing;
  return {
      {"device", timing.device},
      {"problem", problem_json(timing.problem, std::llround(std::clamp(timing.batch, 0.0, 1e15)))},
      {"config", timing.config},
      {"route", timing.route},
      {"launches", timing.launches},
      {"samples", timing.samples},
      {"time_us", time_or_null(timing.time_us)},
      {"tuned_time_us", time_or_null(live.tuned_us)},
      {"gigabytes_per_second", time_or_null(timing.time_us > 0 ? timing.bytes / timing.time_us / 1e3 : 0)},
      {"drifted", live.has_drifted()}};
}

}  // namespace

std::string json_report(const Report& report) {
  Json head{{"version", 1}, {"live", Json::array()}};
  for (const Live& live : report.live) head["live"].push_back(live_json(live));
  std::string document = opening_list(head, "results");
  for (const Result& result : report.results) {
    document +=
        (&result == report.results.data() ? "\n" : ",\n") + opening_list(result_json(result), "trials");
    for (const Trial& trial : result.trials)
      document += (&trial == result.trials.data() ? "\n    " : ",\n    ") + line_text(trial_json(trial));
    document += "]\n}";
  }
  document += "]\n}\n";
  return document;
}

}  // namespace sparsesmith
