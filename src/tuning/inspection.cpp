#include "tuning/inspection.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "tuner/device_bench.hpp"

namespace sparsesmith {

Inspection::Inspection(const Platform& platform, Device& device, const std::vector<Winner>& winners,
                       const Workload& workload, bool awkward)
    : pool_(device, usable_cores(), no_log_),
      fixture_(device, workload.problem, workload.batches(), {.awkward = awkward}) {
  for (const Direction direction : workload.problem.directions()) {
    const Problem problem = workload.problem.facing(direction);
    choices_.at(static_cast<std::size_t>(direction)) =
        rank_choices(catalogs_.emplace_back(platform.catalog(problem, device.info())), *platform.sources,
                     device.compiler(), winners);
    pool_.start(choice(direction).candidate.plan, {});
  }
}

std::string Inspection::verify() {
  const std::optional<Loaded> forward = load_chosen(Direction::forward),
                              backward = load_chosen(Direction::backward);
  return fixture_.verify(&*forward, backward ? &*backward : nullptr);
}

std::optional<Loaded> Inspection::load_chosen(Direction direction) {
  if (static_cast<std::size_t>(direction) >= catalogs_.size()) return std::nullopt;
  return load(choice(direction).candidate);
}

std::optional<Candidate> Inspection::complete(const Config& config, Direction direction) const {
  const Catalog& catalog = catalogs_.at(static_cast<std::size_t>(direction));
  for (Candidate& guess : catalog.guesses()) {
    if (guess.config.family() != config.family()) continue;
    for (const auto& [name, value] : config.values()) guess.config.set(name, value);
    return catalog.admit(guess.config);
  }
  return std::nullopt;
}

DirectionBench Inspection::bench(Direction direction, const std::vector<Candidate>& others) {
  const std::vector<Choice>& choices = choices_.at(static_cast<std::size_t>(direction));
  std::vector<const Candidate*> candidates{
      &choices.front().candidate, &std::ranges::find(choices, Route::built_in, &Choice::route)->candidate};
  const auto yardstick = std::ranges::find(choices, catalogs_.front().target().problem.op->declared.yardstick,
                                           [](const Choice& c) { return c.candidate.config.family(); });
  if (yardstick != choices.end()) candidates.push_back(&yardstick->candidate);
  const std::size_t usual = candidates.size();
  for (const Candidate& asked : others) candidates.push_back(&asked);

  for (const Candidate* candidate : candidates) pool_.start(candidate->plan, {});
  std::vector<Loaded> loaded(candidates.size());
  std::ranges::transform(candidates, loaded.begin(),
                         [&](const Candidate* candidate) { return load(*candidate); });
  // Checking each also warms it up, and leaves the saved state as the chosen forward pass writes it.
  const bool is_forward = direction == Direction::forward;
  const std::optional<Loaded> other = load_chosen(is_forward ? Direction::backward : Direction::forward);
  const Loaded* partner = other ? &*other : nullptr;
  std::vector<Lineup> lineups;
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    const std::string wrong =
        is_forward ? fixture_.verify(&loaded[i], partner) : fixture_.verify(partner, &loaded[i]);
    if (!wrong.empty())
      fail(Failure::tuning, "{} gives wrong results, so it was not timed: {}", candidates[i]->config.text(),
           wrong);
    lineups.push_back({&loaded[i]});
  }
  const double deadline = steady_seconds() + 3;
  const std::vector<Timing> timings =
      time_lineups(fixture_, lineups, 64, [&] { return steady_seconds() > deadline; });
  const auto measured = [&](std::size_t i) { return Measurement{candidates[i]->config.text(), timings[i]}; };
  DirectionBench result{choices.front().route,
                        measured(0),
                        measured(1),
                        usual > 2 ? std::optional(measured(2)) : std::nullopt,
                        {}};
  for (std::size_t i = usual; i < candidates.size(); ++i) result.others.push_back(measured(i));
  result.noise = noise_after(fixture_.device(), std::ranges::max(timings, {}, &Timing::spread));
  // Equal configs can differ only by noise.
  const auto [low, high] = std::minmax(timings[0].time_us, timings[1].time_us);
  if (result.noise.empty() && result.chosen.config == result.built_in.config && high > 1.05 * low)
    result.noise = text("one config timed twice differs by {:.0f}%", 100 * (high / low - 1));
  return result;
}

}  // namespace sparsesmith
