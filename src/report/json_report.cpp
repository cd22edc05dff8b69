#include "report/formats.hpp"
#include "report/json.hpp"

namespace sparsesmith {
namespace {

Json problem_json(const Run& run) {
  const Problem& problem = run.problem;
  return {{"key", problem.key()},
          {"op", name_of(problem.op)},
          {"direction", name_of(problem.direction)},
          {"dtype", name_of(problem.dtype)},
          {"index_type", name_of(problem.index_type)},
          {"inputs", problem.inputs},
          {"width", problem.width},
          {"psqt", problem.psqt},
          {"max_active", problem.max_active},
          {"batch", run.batch},
          {"values", problem.values},
          {"bias", problem.bias},
          {"activation", name_of(problem.activation)},
          {"alignment", problem.alignment}};
}

Json result_json(const Result& result) {
  const Run& run = result.run;
  const Winner winner = result.winner.value_or(Winner{});
  Json json{{"label", run.label},
            {"device", run.device},
            {"compiler", run.compiler},
            {"preset", run.preset},
            {"problem", problem_json(run)},
            {"workload", run.workload},
            {"seed", run.seed},
            {"strategy", run.strategy},
            {"budget_s", run.budget_s},
            {"started_at", run.started_at},
            {"winner", nullptr},
            {"default_time_us", time_or_null(winner.default_us)},
            {"classic_time_us", time_or_null(winner.classic_us)},
            {"trials", Json::array()}};
  if (result.winner) {
    json["winner"] = timed_config(winner.config, winner.timing);
    json["winner"]["noise"] = winner.noise.empty() ? Json() : Json(winner.noise);
  }
  for (const Trial& trial : result.trials) {
    Json one = timed_config(trial.config, trial.timing);
    one.update({{"status", name_of(trial.verdict)},
                {"registers", trial.resources.registers},
                {"shared_bytes", trial.resources.shared_bytes},
                {"occupancy", trial.resources.occupancy},
                {"elapsed_s", trial.elapsed_s},
                {"log", trial.log}});
    json["trials"].push_back(std::move(one));
  }
  return json;
}

}  // namespace

std::string json_report(const std::vector<Result>& results) {
  Json report{{"version", 1}, {"results", Json::array()}};
  for (const Result& result : results) report["results"].push_back(result_json(result));
  return document_text(report);
}

}  // namespace sparsesmith
