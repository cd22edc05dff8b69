#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/operation.hpp"
#include "core/trial.hpp"

namespace sparsesmith {

/// One search: one problem, so one direction, on one device.
struct Run {
  std::int64_t id = 0;
  std::string uid;  ///< The run keeps this id in every file that it is copied to.
  std::string device;
  std::string compiler;
  Problem problem;
  std::int64_t batch = 0;
  std::string preset;
  std::string workload;
  bool real_sample = false;
  std::string label;
  std::uint64_t seed = 0;
  std::string strategy;
  double budget_s = 0;
  std::int64_t started_at = 0;  ///< Unix time.
  bool finished = false;
  /// What reports show and nothing looks up: the driver, the workload's skew and the like. One line each.
  std::map<std::string, std::string> facts;
};

/// The facts that `device_of` reads.
std::map<std::string, std::string> facts_of(const DeviceInfo& device);
/// The device that a run was made on, which need not be at hand.
DeviceInfo device_of(const Run& run);
/// 0 if the run has no such number.
double number_in(const Run& run, const std::string& fact);
/// Reads a fact that lists numbers, separated by commas.
std::vector<double> numbers_in(const Run& run, const std::string& fact);

struct Winner {
  Run run;
  std::string config;
  std::string source;  ///< The plan's fingerprint.
  Timing timing;
  double default_us = 0;
  double yardstick_us = 0;  ///< It is 0 where the operation has no yardstick family, or that does not run.
  std::string noise;        ///< Why the timing is in doubt; empty if it is not.
};

/// A problem that was launched without a winner of its own.
struct Miss {
  std::string device;
  Problem problem;  ///< Facing forward: one tune covers both directions.
  std::int64_t batch = 0;
  bool has_sample = false;
  bool sample_is_degenerate = false;  ///< As a warm-up's batch of zeros is.
  std::int64_t number = 0;            ///< Users name the miss by it.
  std::int64_t launches = 0;          ///< Those of the forward pass.
  double cost_us = 0;                 ///< The time of both passes' launches; 0 if none was timed.
  bool is_new = false;                ///< Whether `note_miss` has just added it.
};

/// What a trainer's own launches of one problem took.
struct LiveTiming {
  std::string device;
  Problem problem;
  std::string config, route;
  std::int64_t launches = 0;
  double batch = 0;    ///< The mean, over the timed launches.
  double time_us = 0;  ///< The median of the latest; 0 before the first.
  std::int64_t samples = 0;
  double bytes = 0;  ///< The useful bytes of one launch, or 0 where they are not known.
};

/// The winner's time scaled to the live batch, or 0 unless the launches ran that winner.
double tuned_us_at(const Winner& winner, const LiveTiming& live);
/// Whether the live time is further from the tuned one than a colder cache and other indices explain.
bool has_drifted(const LiveTiming& live, double tuned_us);

/// The bytes that a config moves for `batch` items with indices like those of the run.
BytesMoved bytes_moved(const Run& run, double batch, std::string_view config);

}  // namespace sparsesmith
