#include "report/results.hpp"

#include <map>

#include "core/text.hpp"

namespace sparsesmith {

std::vector<Result> collect_results(const Store& store) {
  std::vector<Result> results;
  std::map<std::string, std::size_t> places;
  const auto result_for = [&](const Run& run) -> Result& {
    const auto [place, is_new] = places.emplace(run.device + run.problem.key(), results.size());
    return is_new ? results.emplace_back() : results[place->second];
  };
  for (const Run& run : store.runs()) result_for(run).run = run;
  for (const Winner& winner : store.winners()) result_for(winner.run) = {winner.run, winner, {}};
  for (Result& result : results) result.trials = store.trials(result.run.id);
  return results;
}

std::string title_of(const Run& run) {
  const std::string shape = run.problem.describe(run.batch);
  return run.preset.empty() ? shape : text("{} ({})", run.preset, shape);
}

}  // namespace sparsesmith
