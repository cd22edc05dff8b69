// The Open Autotuning Results Schema, T4 1.0.0.
#include "core/error.hpp"
#include "report/formats.hpp"
#include "report/json.hpp"
#include "report/tables.hpp"

namespace sparsesmith {
namespace {

const char* invalidity_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::ok:
      return "correct";
    case Verdict::compile_error:
      return "compile";
    case Verdict::spills:
      return "constraints";
    case Verdict::wrong:
      return "correctness";
    case Verdict::timeout:
      return "timeout";
    default:
      return "runtime";
  }
}

Json configuration_of(const std::string& canonical) {
  Json configuration{{"family", family_of(canonical)}};
  try {
    const Config config = Config::parse(canonical);
    for (const auto& [name, value] : config.values()) {
      const auto number = parse_integer(value);
      configuration[name] = number ? Json(*number) : Json(value);
    }
  } catch (const Error&) {
    configuration["unreadable"] = canonical;
  }
  return configuration;
}

}  // namespace

std::string t4_report(const Report& report) {
  const Json head{{"schema_version", "1.0.0"},
                  {"metadata", {{"timeunit", "milliseconds"}, {"tuner", "sparsesmith"}}}};
  std::string document = opening_list(head, "results");
  const char* separator = "\n    ";
  for (const Result& result : report.results) {
    const Run& run = result.run;
    const std::string started = date_text(run.started_at), key = run.problem.key();
    for (const Trial& trial : result.trials) {
      // Only the median of a trial's samples is stored.
      const double milliseconds = trial.timing.time_us / 1000;
      Json item{{"timestamp", started},
                {"device", run.device},
                {"problem", key},
                {"label", run.label},
                {"configuration", configuration_of(trial.config)},
                {"times", {{"runtimes", Json::array()}}},
                {"invalidity", invalidity_of(trial.verdict)},
                {"correctness", trial.ok() ? 1 : 0},
                {"measurements", Json::array()},
                {"objectives", {"time"}}};
      if (trial.ok()) {
        item["times"]["runtimes"].push_back(milliseconds);
        item["measurements"].push_back({{"name", "time"}, {"value", milliseconds}, {"unit", "ms"}});
      }
      document.append(std::exchange(separator, ",\n    ")).append(line_text(item));
    }
  }
  document += "]\n}\n";
  return document;
}

}  // namespace sparsesmith
