#pragma once

#include <array>
#include <limits>
#include <optional>
#include <string>

#include "db/store.hpp"
#include "runtime/platform.hpp"
#include "tuner/activity.hpp"
#include "workload/workload.hpp"

namespace sparsesmith {

struct TuningRequest {
  Workload workload;
  double budget_s = 60;  ///< For both directions, set-up included.
  double spent_s = 0;    ///< The part of it that is gone already.
  std::uint64_t seed = 0;
  std::string strategy;
  std::string label;
  bool force = false;
  std::int64_t max_bytes = std::numeric_limits<std::int64_t>::max();
  bool one_at_a_time = false;  ///< Compile nothing ahead, so that a crash has one suspect.
};

/// Forward, then backward.
using WinnerPair = std::array<Winner, 2>;

class TuningObserver : public ActivityLog {
 public:
  /// Told of each direction's run before any of its activities.
  virtual void on_run(const Run& /*run*/) {}
  virtual void on_trial(Direction /*direction*/, const Trial& /*trial*/) {}
  virtual void on_note(const std::string& /*note*/) {}
};

/// The stored winners, if they leave nothing to tune: both are current, and neither was tuned on generated
/// indices while the workload has real ones.
std::optional<WinnerPair> settled_winners(const Platform& platform, const DeviceInfo& device,
                                          const std::string& compiler, const Store& store,
                                          const Workload& workload);

/// Searches both directions, saving each trial as it finishes, and stores the winners as a pair. It takes up
/// an unfinished run of the same request.
void tune(const Platform& platform, Device& device, Store& store, const TuningRequest& request,
          TuningObserver& observer);

}  // namespace sparsesmith
