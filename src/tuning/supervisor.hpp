#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tuning/tuning_job.hpp"

namespace sparsesmith {

struct Supervision {
  /// The command line of a process that calls `work`, with this much time left.
  std::function<std::vector<std::string>(double seconds_left, bool one_at_a_time)> worker_command;
  DeviceInfo device;
  Problem problem;
  double budget_s = 0;
  double timeout_s = 0;  ///< The time allowed to one compile, or to one candidate's check or timing.
};

struct TuningOutcome {
  Winners winners;
  bool searched;
};

/// Runs workers until one finishes. A candidate that crashes or hangs its worker is recorded as a failed
/// trial, and a new worker resumes after it. The observer hears of trials and notes.
TuningOutcome supervise(const Platform& platform, Store& store, const Supervision& supervision,
                        TuningObserver& observer);

}  // namespace sparsesmith
