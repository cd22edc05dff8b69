#include "tuner/search.hpp"

#include <algorithm>
#include <utility>

#include "tuner/statistics.hpp"

namespace sparsesmith {
namespace {

/// A first trial may also set the device up for every other search, and the excess is put down to that.
constexpr double most_for_first_trial_s = 0.01;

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

Search::Search(const SearchSpace& space, Strategy& strategy, Bench& bench, SearchOptions options)
    : space_(space), strategy_(strategy), bench_(bench), options_(std::move(options)) {
  double earlier_s = 0;
  for (const Trial& trial : options_.known) {
    known_[trial.config] = trial;
    earlier_s = std::max(earlier_s, trial.elapsed_s);
  }
  start_ = options_.clock() - earlier_s;
  const auto enqueue_given = [&](const std::vector<Config>& configs) {
    for (const Config& config : configs) {
      const std::optional<Point> point = space.point_of(config);
      if (point && space.is_legal(*point) && strategy.take(*point)) enqueue(*point);
    }
  };
  enqueue_given(options_.required);
  for (Queued& queued : queue_) queued.is_required = true;
  enqueue_given(options_.seeds);
  start_choosing({});
}

void Search::enqueue(const Point& point) {
  const Config& config = queue_.emplace_back(Queued{point, space_.config_of(point)}).config;
  if (!known_.contains(config.text())) bench_.expect(config);
}

void Search::start_choosing(std::vector<Outcome> untold) {
  const auto choose = [this, untold = std::move(untold), queued = queue_.size()] {
    for (const auto& [point, time_us, resources] : untold) strategy_.observe(point, time_us, resources);
    std::vector<Point> points;
    while (queued + points.size() < options_.lookahead) {
      std::optional<Point> point = strategy_.propose();
      if (!point) break;
      points.push_back(std::move(*point));
    }
    return points;
  };
  // With candidates waiting, the strategy thinks while the device works.
  chosen_ = std::async(options_.lookahead > 1 ? std::launch::async : std::launch::deferred, choose);
}

void Search::take_choices() {
  if (!chosen_.valid()) return;
  for (const Point& point : chosen_.get()) enqueue(point);
}

bool Search::is_spent() const {
  return options_.clock() >= options_.deadline || since_gain_ >= options_.patience ||
         trials_.size() >= options_.evaluations;
}

std::deque<Search::Queued>::iterator Search::next_ready() {
  if (trials_.size() < options_.known.size()) {
    take_choices();
    const auto same = std::ranges::find(queue_, options_.known[trials_.size()].config,
                                        [](const Queued& queued) { return queued.config.text(); });
    if (same != queue_.end()) return same;
  }
  // The first candidate sets the time that the others race against, so it is not overtaken.
  const auto end = trials_.empty() && !queue_.empty() ? queue_.begin() + 1 : queue_.end();
  const bool only_required = is_spent();
  const auto found = std::find_if(queue_.begin(), end, [&](const Queued& queued) {
    return (queued.is_required || !only_required) && bench_.is_ready(queued.config);
  });
  return found == end ? queue_.end() : found;
}

bool Search::is_done() {
  if (queue_.empty()) take_choices();
  return queue_.empty() || (is_spent() && !queue_.front().is_required);
}

bool Search::is_ready() {
  if (chosen_.valid() && chosen_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    take_choices();
  const auto next = next_ready();
  return next != queue_.end();
}

void Search::step() {
  auto next = next_ready();
  if (next == queue_.end()) next = queue_.begin();
  const Queued queued = std::move(*next);
  queue_.erase(next);
  const double handicap_us = options_.handicap_us(queued.config);
  if (auto found = known_.extract(queued.config.text())) {
    trials_.push_back(std::move(found.mapped()));
  } else {
    const double began = options_.clock();
    trials_.push_back(race(bench_, queued.config, best_us_ - handicap_us));
    const double ended = options_.clock();
    spent_s_ += spent_s_ > 0 ? ended - began : std::min(ended - began, most_for_first_trial_s);
    trials_.back().elapsed_s = ended - start_;
    options_.on_trial(trials_.back());
  }
  const Trial& trial = trials_.back();
  const auto time_us = trial.ok() ? std::optional(trial.timing.time_us + handicap_us) : std::nullopt;
  best_us_ = std::min(best_us_, time_us.value_or(HUGE_VAL));
  ++since_gain_;
  if (best_us_ < 0.995 * last_gain_us_) {
    last_gain_us_ = best_us_;
    since_gain_ = 0;
  }
  take_choices();
  start_choosing({{queued.point, time_us, trial.resources}});
}

double Search::promise() const {
  constexpr double trials_to_halve = 64;
  return best_us_ / (1 + static_cast<double>(since_gain_) / trials_to_halve);
}

std::vector<Trial> Search::trials() const {
  std::vector<Trial> all = trials_;
  for (const auto& [config, trial] : known_) all.push_back(trial);
  return all;
}

std::vector<Trial> search(const SearchSpace& space, Strategy& strategy, Bench& bench,
                          const SearchOptions& options) {
  Search search(space, strategy, bench, options);
  while (!search.is_done()) search.step();
  return search.trials();
}

}  // namespace sparsesmith
