#pragma once

#include <optional>
#include <vector>

#include "tuner/device_bench.hpp"
#include "tuner/search.hpp"
#include "tuning/facts.hpp"
#include "tuning/tuning_job.hpp"

namespace sparsesmith {

inline constexpr int final_rounds = 48;

/// A plan that waits for the GPU must be faster by this much to win. The tuner's loop refills the GPU at once
/// after a wait, but a PyTorch trainer takes about this long. No stored time includes it.
inline constexpr double wait_handicap_us = 200;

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

  /// Starts compiling the default, which needs nothing else of the device.
  void expect_default();

  /// Opens the run in the store, unless an unfinished one is being resumed, and starts the search.
  Search& begin(Fixture& fixture);
  void add_facts(const Facts& facts) { run_.facts.insert(facts.begin(), facts.end()); }

  /// The first built-in guess that passes verification.
  Loaded sound_guess();
  /// Where there is a saved state, candidates are checked with this plan of the other direction.
  void set_partner(Loaded partner) { bench_->set_partner(std::move(partner)); }

  /// It follows the search's end. Throws if no candidate is sound.
  void pick_finalists();

  bool has_given_up() const { return has_given_up_; }
  /// Closes the run, so that no later tune resumes it.
  void abandon() { context_.store.finish_run(run_); }

  /// The first holds the title: the incumbent if there is one, or else the default.
  const std::vector<Finalist>& finalists() const { return finalists_; }

  /// Retakes the race if something interferes, and marks the result noisy if that does not help.
  void race_finalists(Fixture& fixture, const std::function<bool()>& out_of_time);
  /// The finalists' times with their handicaps, by which they are judged.
  std::vector<Timing> timings() const;
  /// The finalists' numbers, the fastest first.
  std::vector<std::size_t> ranking() const;

  Winner winner(std::size_t finalist) const;

 private:
  double handicap_us(const Config& config) const;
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
  CatalogSpace space_;
  std::unique_ptr<Strategy> strategy_;
  std::optional<DeviceBench> bench_;
  std::optional<Search> search_;
  std::vector<Finalist> finalists_;
  std::vector<Timing> timings_;

  bool has_given_up_ = false;
  double next_watch_ = 0;
  int watches_ = 0, disturbed_watches_ = 0;
  std::string search_noise_, finals_noise_;
};

}  // namespace sparsesmith
