// Stopping and promotion rules. They take plain numbers, so they are tested without a device.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/trial.hpp"

namespace sparsesmith {

/// How many more samples a candidate deserves; 0 once it is slower than `best_us` with 99% confidence, or
/// its time is known to 1%, or it has had 32. `best_us` is infinite for the first candidate.
int samples_wanted(std::span<const double> times_us, double best_us);

/// Whether `challenger` is faster by at least 1%, and by more than noise at 99% confidence.
bool beats(const Timing& challenger, const Timing& holder);

/// Times each of the listed contenders once, in that order, on the batch of that round.
using Round = std::function<std::vector<double>(const std::vector<std::size_t>& contenders, int round)>;

/// Interleaves the contenders for up to `rounds` rounds, so that drift in clocks or load falls on all alike.
/// One that is far behind leaves early. After a few rounds, `out_of_time` may end the race.
std::vector<Timing> time_side_by_side(std::size_t contenders, int rounds, const Round& run,
                                      const std::function<bool()>& out_of_time);

}  // namespace sparsesmith
