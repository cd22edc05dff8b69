#include "tuner/recording.hpp"

#include <algorithm>
#include <numeric>

#include "tuner/statistics.hpp"

namespace sparsesmith {
namespace {

constexpr int full_repeats = 32;

class RecordedBench final : public Bench {
 public:
  RecordedBench(const Recording& recording, bool noisy) : recording_(recording), noisy_(noisy) {}

  Trial admit(const Config& config) override {
    admitted_.push_back(&recording_.entries().at(recording_.point_of(config).value()));
    Trial trial;
    trial.config = config.text();
    if (admitted_.back()->time_us == 0) trial.verdict = Verdict::launch_error;
    return trial;
  }

  std::vector<double> time(int first, int count) override {
    return samples_of(*admitted_.back(), first, count);
  }

  std::vector<double> samples_of(const Recorded& entry, int first, int count) const {
    std::vector<double> times(static_cast<std::size_t>(count), entry.time_us);
    for (std::size_t i = 0; i < times.size() && noisy_ && !entry.samples.empty(); ++i) {
      times[i] = entry.samples[(static_cast<std::size_t>(first) + i) % entry.samples.size()];
    }
    return times;
  }

  const std::vector<const Recorded*>& admitted() const { return admitted_; }

 private:
  const Recording& recording_;
  bool noisy_;
  std::vector<const Recorded*> admitted_;
};

/// Follows which candidate looks fastest, and remembers how fast it really is.
struct Leader {
  double seen_us = HUGE_VAL, true_us = HUGE_VAL;

  void offer(double seen, double truth) {
    if (seen < seen_us) *this = {seen, truth};
  }
};

}  // namespace

Recording::Recording(std::vector<Branch> branches, std::map<Point, Recorded> entries)
    : entries_(std::move(entries)) {
  branches_ = std::move(branches);
}

std::vector<Point> Recording::sample(std::size_t branch, std::size_t count, Random& random) const {
  std::vector<Point> points;
  for (const auto& [point, entry] : entries_) {
    if (point.branch == branch) points.push_back(point);
  }
  random.shuffle(points);
  points.resize(std::min(count, points.size()));
  return points;
}

Replay replay(const Recording& recording, const ReplayOptions& options, std::uint64_t seed) {
  double optimum = HUGE_VAL;
  for (const auto& [point, entry] : recording.entries()) {
    if (entry.time_us > 0) optimum = std::min(optimum, entry.time_us);
  }
  RecordedBench bench(recording, options.noisy);
  Replay result;
  const auto strategy = make_strategy(options.strategy, recording, seed);
  Search search(
      recording, *strategy, bench,
      {.clock = [] { return 0.0; }, .evaluations = options.evaluations, .lookahead = options.lookahead});
  bool has_optimum = false;
  while (!(has_optimum && options.stops_at_optimum) && !search.is_done()) {
    search.step();
    has_optimum = !options.noisy && bench.admitted().back()->time_us == optimum;
  }
  result.trials = search.trials();
  Leader raced, repeated;
  double raced_us = 0, repeated_us = 0;
  for (std::size_t i = 0; i < result.trials.size(); ++i) {
    const Recorded& entry = *bench.admitted()[i];
    if (const Trial& trial = result.trials[i]; trial.ok()) {
      raced.offer(trial.timing.time_us, entry.time_us);
      repeated.offer(summarise(bench.samples_of(entry, 0, full_repeats)).time_us, entry.time_us);
      raced_us += trial.timing.samples * entry.time_us;
      repeated_us += full_repeats * entry.time_us;
    }
    result.fractions.push_back(optimum / raced.true_us);
  }
  if (has_optimum) result.fractions.resize(std::min(options.evaluations, recording.entries().size()), 1);
  result.fraction_with_32_repeats = optimum / repeated.true_us;
  result.share_of_32_repeats = repeated_us > 0 ? raced_us / repeated_us : 0;
  return result;
}

}  // namespace sparsesmith
