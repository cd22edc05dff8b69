#include "tuner/search.hpp"

#include <algorithm>
#include <deque>
#include <future>
#include <map>
#include <utility>

#include "tuner/statistics.hpp"

namespace sparsesmith {
namespace {

Trial race(Bench& bench, const Config& config, double best_us) {
  Trial trial = bench.admit(config);
  if (!trial.ok()) return trial;
  std::vector<double> samples;
  while (const int count = samples_wanted(samples, best_us)) {
    const std::vector<double> more = bench.time(static_cast<int>(samples.size()), count);
    samples.insert(samples.end(), more.begin(), more.end());
  }
  trial.timing = summarise(samples);
  return trial;
}

}  // namespace

std::vector<Trial> search(const SearchSpace& space, Strategy& strategy, Bench& bench,
                          const SearchOptions& options) {
  std::map<std::string, Trial> known;
  double earlier_s = 0;
  for (const Trial& trial : options.known) {
    known[trial.config] = trial;
    earlier_s = std::max(earlier_s, trial.elapsed_s);
  }
  const double start = options.clock() - earlier_s;

  std::deque<std::pair<Point, Config>> queue;
  const auto enqueue = [&](const Point& point) {
    const Config& config = queue.emplace_back(point, space.config_of(point)).second;
    if (!known.contains(config.text())) bench.expect(config);
  };
  const auto enqueue_given = [&](const std::vector<Config>& configs) {
    for (const Config& config : configs) {
      const std::optional<Point> point = space.point_of(config);
      if (point && space.is_legal(*point) && strategy.take(*point)) enqueue(*point);
    }
  };
  enqueue_given(options.required);
  const std::size_t required = queue.size();
  enqueue_given(options.seeds);

  std::vector<Trial> trials;
  double best_us = HUGE_VAL, last_gain_us = HUGE_VAL;
  std::size_t since_gain = 0;
  std::optional<std::pair<Point, std::optional<double>>>
      untold;  // The last result, until the strategy has it.
  const auto choose = [&](std::size_t queued) {
    if (const auto result = std::exchange(untold, std::nullopt))
      strategy.observe(result->first, result->second);
    std::vector<Point> points;
    while (queued + points.size() < options.lookahead) {
      std::optional<Point> point = strategy.propose();
      if (!point) break;
      points.push_back(std::move(*point));
    }
    return points;
  };
  while (trials.size() < std::max(required, options.evaluations)) {
    // With a candidate waiting, the strategy thinks while the device works. Its choices are the same either
    // way.
    std::future<std::vector<Point>> chosen;
    if (queue.empty()) {
      std::ranges::for_each(choose(0), enqueue);
    } else {
      chosen = std::async(std::launch::async, choose, queue.size());
    }
    if (queue.empty()) break;
    const auto [point, config] = std::move(queue.front());
    queue.pop_front();

    if (auto found = known.extract(config.text())) {
      trials.push_back(std::move(found.mapped()));
    } else {
      if (trials.size() >= required &&
          (options.clock() >= options.deadline || since_gain >= options.patience))
        break;
      trials.push_back(race(bench, config, best_us));
      trials.back().elapsed_s = options.clock() - start;
      options.on_trial(trials.back());
    }

    if (chosen.valid()) std::ranges::for_each(chosen.get(), enqueue);
    const Trial& trial = trials.back();
    untold.emplace(point, trial.ok() ? std::optional(trial.timing.time_us) : std::nullopt);
    if (trial.ok()) best_us = std::min(best_us, trial.timing.time_us);
    ++since_gain;
    if (best_us < 0.995 * last_gain_us) {
      last_gain_us = best_us;
      since_gain = 0;
    }
  }
  for (auto& [config, trial] : known) trials.push_back(std::move(trial));
  return trials;
}

}  // namespace sparsesmith
