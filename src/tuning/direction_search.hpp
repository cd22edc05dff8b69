#pragma once

#include <optional>
#include <vector>

#include "tuner/device_bench.hpp"
#include "tuning/facts.hpp"
#include "tuning/tuning_job.hpp"

namespace sparsesmith {

inline constexpr int final_rounds = 48;

struct TuningContext {
  const Platform& platform;
  Device& device;
  Store& store;
  const TuningRequest& request;
  TuningObserver& observer;
  CompilePool& pool;
};

struct Finalist {
  Config config;
  Loaded loaded;
};

/// One direction of a tuning job: its run in the store, its search and its finalists.
class DirectionSearch {
 public:
  DirectionSearch(const TuningContext& context, Direction direction);

  /// Opens the run in the store, unless an unfinished one is being resumed.
  void begin(const Facts& facts);

  /// The first built-in guess that passes verification.
  Loaded sound_guess(Fixture& fixture, std::optional<Loaded> partner);

  /// Searches until `deadline`, and picks the finalists. Throws if no candidate is sound.
  void search(Fixture& fixture, std::optional<Loaded> partner, double deadline);

  /// The first holds the title: the incumbent if there is one, or else the default.
  const std::vector<Finalist>& finalists() const { return finalists_; }

  /// Retakes the race if something interferes, and marks the result noisy if that does not help.
  void race_finalists(Fixture& fixture, const std::function<bool()>& out_of_time);
  const std::vector<Timing>& timings() const { return timings_; }
  /// The finalists' numbers, the fastest first.
  std::vector<std::size_t> ranking() const;

  Winner winner(std::size_t finalist) const;

 private:
  bool is_required(const Trial& trial) const;
  void find_unfinished_run();
  void record(const Trial& trial);
  [[noreturn]] void give_up(const Trial& first, std::size_t count);
  void watch_for_interference();
  std::vector<Config> related_winners() const;
  std::vector<Config> shortlist(std::vector<Trial> trials) const;
  double time_of(const std::function<bool(const Config&)>& matches) const;

  const TuningContext& context_;
  Catalog catalog_;
  std::vector<Candidate> guesses_;
  std::vector<Config> required_;
  Run run_;
  std::vector<Trial> known_;
  std::vector<Finalist> finalists_;
  std::vector<Timing> timings_;

  double next_watch_ = 0;
  int watches_ = 0, disturbed_watches_ = 0;
  std::string search_noise_, finals_noise_;
};

}  // namespace sparsesmith
