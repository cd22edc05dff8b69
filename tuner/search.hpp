#pragma once

#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "core/clock.hpp"
#include "tuner/bench.hpp"
#include "tuner/strategy.hpp"

namespace sparsesmith {

struct SearchOptions {
  std::vector<Config> required;  ///< Tried first, even with no time left.
  std::vector<Config> seeds;     ///< Tried next.
  /// Results from an interrupted run. They are taken as they stand, in their turn, so that the search
  /// retraces its steps and goes on from where it stopped.
  std::vector<Trial> known;

  Clock clock = steady_seconds;
  double deadline = HUGE_VAL;
  std::size_t evaluations = std::numeric_limits<std::size_t>::max();
  /// Stop after this many trials in a row that gain under 0.5%.
  std::size_t patience = std::numeric_limits<std::size_t>::max();
  /// Candidates chosen before their turn, so that they compile while others are timed. It does not follow
  /// the number of cores, since it changes the choices.
  std::size_t lookahead = 1;

  /// Called for each new trial as it finishes.
  std::function<void(const Trial&)> on_trial = [](const Trial&) {};
};

/// Every trial, the known ones too, in order.
std::vector<Trial> search(const SearchSpace& space, Strategy& strategy, Bench& bench,
                          const SearchOptions& options);

}  // namespace sparsesmith
