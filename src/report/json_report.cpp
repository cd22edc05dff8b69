#include <nlohmann/json.hpp>

#include "report/formats.hpp"

namespace sparsesmith {

std::string json_report(const std::vector<Result>& results) {
  nlohmann::json all = nlohmann::json::array();
  for (const Result& result : results) {
    nlohmann::json trials = nlohmann::json::array();
    for (const Trial& t : result.trials)
      trials.push_back({{"config", t.config}, {"time_us", t.timing.time_us}});
    all.push_back({{"problem", result.run.problem.key()}, {"trials", trials}});
  }
  return nlohmann::json{{"results", all}}.dump(1);
}

}  // namespace sparsesmith
