#pragma once

#include <cmath>
#include <deque>
#include <functional>
#include <future>
#include <limits>
#include <map>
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
  /// Candidates chosen before their turn, so that they compile while others are timed. The first that is
  /// compiled goes next. The number does not follow that of the cores, since it changes the choices.
  std::size_t lookahead = 1;

  /// The search judges a config by its time plus this.
  std::function<double(const Config&)> handicap_us = [](const Config&) { return 0.0; };
  /// Called for each new trial as it finishes.
  std::function<void(const Trial&)> on_trial = [](const Trial&) {};
};

/// A search that goes one trial at a time. All that it is given must outlive it.
class Search {
 public:
  Search(const SearchSpace& space, Strategy& strategy, Bench& bench, SearchOptions options);
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;

  bool is_done();
  /// Whether `step` would not have to wait for a compiler.
  bool is_ready();
  /// Makes one trial. The search must not be done.
  void step();
  void set_deadline(double deadline) { options_.deadline = deadline; }

  /// It is infinite until a trial has passed.
  double best_us() const { return best_us_; }
  /// A measure of what more trials may gain: the best time, discounted for those that have gained nothing.
  double promise() const;
  /// The time that checking and timing its own candidates has taken.
  double spent_s() const { return spent_s_; }
  /// Every trial, the known ones too, in order.
  std::vector<Trial> trials() const;

 private:
  struct Queued {
    Point point;
    Config config;
    bool is_required = false;
  };
  struct Outcome {
    Point point;
    std::optional<double> time_us;
    Resources resources;
  };

  void enqueue(const Point& point);
  void start_choosing(std::vector<Outcome> untold);
  void take_choices();
  bool is_spent() const;
  std::deque<Queued>::iterator next_ready();

  const SearchSpace& space_;
  Strategy& strategy_;
  Bench& bench_;
  SearchOptions options_;
  std::map<std::string, Trial> known_;
  std::deque<Queued> queue_;
  std::vector<Trial> trials_;
  double start_ = 0, spent_s_ = 0, best_us_ = HUGE_VAL, last_gain_us_ = HUGE_VAL;
  std::size_t since_gain_ = 0;
  std::future<std::vector<Point>> chosen_;  ///< It is last, so that the strategy's thread ends first.
};

/// Runs a Search to its end, and gives its trials.
std::vector<Trial> search(const SearchSpace& space, Strategy& strategy, Bench& bench,
                          const SearchOptions& options);

}  // namespace sparsesmith
