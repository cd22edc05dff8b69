#include "tuner/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sparsesmith {
namespace {

constexpr double one_sided_99 = 2.33;
constexpr int most_samples = 32;

/// The standard error of the median, as a fraction of it. A few samples say little about their own spread,
/// so they are taken to be at least as noisy as a busy GPU.
double relative_error(const Timing& timing) {
  const double floor = timing.samples < 4 ? 0.04 : timing.samples < 8 ? 0.03 : 0;
  return 1.25 * std::max(timing.spread, floor) / std::sqrt(std::max(1, timing.samples));
}

}  // namespace

int samples_wanted(std::span<const double> times_us, double best_us) {
  const Timing timing = summarise(times_us);
  if (timing.samples == 0) return 1;
  if (timing.samples >= most_samples) return 0;
  // Interference only ever adds time, and one sample cannot show whether it did.
  const double margin = timing.samples == 1 ? 0.25 : one_sided_99 * relative_error(timing);
  if (timing.time_us * (1 - margin) > best_us) return 0;
  if (timing.samples >= 8 && margin < 0.01) return 0;
  return std::min(timing.samples, most_samples - timing.samples);
}

bool beats(const Timing& challenger, const Timing& holder) {
  const double noise = one_sided_99 * std::hypot(relative_error(challenger), relative_error(holder));
  return challenger.time_us < holder.time_us * (1 - std::max(0.01, noise));
}

std::vector<Timing> time_side_by_side(std::size_t contenders, int rounds, const Round& run,
                                      const std::function<bool()>& out_of_time) {
  constexpr int fewest_rounds = 8;
  constexpr double far_behind = 1.5, very_slow_us = 50'000;
  std::vector<std::vector<double>> samples(contenders);
  std::vector<Timing> timings(contenders);
  std::vector<std::size_t> racing(contenders);
  std::iota(racing.begin(), racing.end(), 0);
  for (int round = 0; round < rounds && !racing.empty() && (round < fewest_rounds || !out_of_time());
       ++round) {
    const std::vector<double> times = run(racing, round);
    double best = HUGE_VAL;
    for (std::size_t i = 0; i < racing.size(); ++i) {
      samples[racing[i]].push_back(times[i]);
      timings[racing[i]] = summarise(samples[racing[i]]);
      best = std::min(best, timings[racing[i]].time_us);
    }
    std::erase_if(racing, [&](std::size_t contender) {
      const double time = timings[contender].time_us;
      return time > far_behind * best && (round + 1 >= fewest_rounds || (round > 0 && time > very_slow_us));
    });
    std::rotate(racing.begin(), racing.begin() + 1, racing.end());
  }
  return timings;
}

}  // namespace sparsesmith
