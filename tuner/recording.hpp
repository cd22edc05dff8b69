#pragma once

#include <map>
#include <string>
#include <vector>

#include "tuner/search.hpp"

namespace sparsesmith {

/// What was measured for one config, in microseconds.
struct Recorded {
  double time_us = 0;  ///< 0 if it failed.
  std::vector<float> samples;
};

/// A space whose every config has been timed.
class Recording final : public SearchSpace {
 public:
  /// Values must be listed in their parameters, and points must name their branches.
  Recording(std::vector<Branch> branches, std::map<Point, Recorded> entries);

  bool is_legal(const Point& point) const override { return entries_.contains(point); }
  std::vector<Point> sample(std::size_t branch, std::size_t count, Random& random) const override;
  std::size_t pool_size() const override { return 1 << 15; }

  const std::map<Point, Recorded>& entries() const { return entries_; }

 private:
  std::map<Point, Recorded> entries_;
};

struct ReplayOptions {
  std::string strategy;
  std::size_t evaluations = 100;
  std::size_t lookahead = 1;
  bool noisy = false;  ///< Race on the recorded samples instead of being told each mean.
  /// Without noise, no later trial changes a fraction. Turn this off to see those trials.
  bool stops_at_optimum = true;
};

struct Replay {
  std::vector<Trial> trials;
  /// The optimum over the recorded time of the trial that looked best, after each evaluation.
  std::vector<double> fractions;
  /// The same at the end, had every candidate been timed 32 times; and racing's share of that time.
  double fraction_with_32_repeats = 0, share_of_32_repeats = 0;
};

/// One search, by the code that tunes a device.
Replay replay(const Recording& recording, const ReplayOptions& options, std::uint64_t seed);

}  // namespace sparsesmith
