#include "runtime/choice.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"

namespace sparsesmith {

std::string_view name_of(Route route) {
  constexpr std::array<std::string_view, 4> names{"winner", "nearest-batch", "older-source", "default"};
  return names.at(static_cast<std::size_t>(route));
}

std::string Choice::reason() const {
  if (!winner) return "the built-in default: this problem has not been tuned on this device";
  const Run& run = winner->run;
  const std::string indices = run.real_sample ? "a real sample" : "generated indices";
  if (route == Route::winner)
    return text("its winner, tuned on {} at {:.1f} us", indices, winner->timing.time_us);
  if (route == Route::nearest_batch) return text("the winner of the nearest batch size, {}", run.batch);
  return text("a winner from another kernel source or compiler ({}), not measured since", run.compiler);
}

std::optional<Candidate> candidate_of(const Winner& winner, const Platform& platform) {
  return platform.catalog(winner.run.problem, device_of(winner.run)).admit(std::string_view(winner.config));
}

bool is_current(const Winner& winner, const Platform& platform) {
  const auto candidate = candidate_of(winner, platform);
  return candidate &&
         platform.sources_for(device_of(winner.run)).fingerprint(candidate->plan) == winner.source;
}

bool may_serve(const Winner& winner, const Catalog& catalog) {
  const Problem &tuned = winner.run.problem, &wanted = catalog.target().problem;
  if (winner.run.device != catalog.target().device.key() || tuned.shape_key() != wanted.shape_key())
    return false;
  return wanted.bucket == tuned.bucket ||
         (wanted.bucket == 2 * tuned.bucket &&
          catalog.for_problem(tuned).guesses().front().config == catalog.guesses().front().config);
}

std::vector<Choice> rank_choices(const Catalog& catalog, const Sources& sources, const std::string& compiler,
                                 const std::vector<Winner>& winners) {
  const std::int64_t bucket = catalog.target().problem.bucket;
  std::vector<Choice> choices;
  for (const Winner& winner : winners) {
    if (!may_serve(winner, catalog)) continue;
    std::optional<Candidate> candidate = catalog.admit(std::string_view(winner.config));
    if (!candidate) continue;
    const bool current =
        winner.run.compiler == compiler && winner.source == sources.fingerprint(candidate->plan);
    const Route route = !current                              ? Route::older_source
                        : winner.run.problem.bucket == bucket ? Route::winner
                                                              : Route::nearest_batch;
    choices.push_back({route, std::move(*candidate), winner});
  }
  std::ranges::stable_sort(choices, {}, [&](const Choice& choice) {
    return std::pair(choice.route, bucket - choice.winner->run.problem.bucket);
  });
  for (Candidate& guess : catalog.guesses())
    choices.push_back({Route::built_in, std::move(guess), std::nullopt});
  return choices;
}

}  // namespace sparsesmith
