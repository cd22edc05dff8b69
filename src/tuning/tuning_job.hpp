#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "db/store.hpp"
#include "runtime/platform.hpp"
#include "tuner/activity.hpp"
#include "workload/workload.hpp"

namespace sparsesmith {

struct TuningRequest {
  Workload workload;
  double budget_s = 60;  ///< The time for both directions, set-up included.
  double spent_s = 0;    ///< The part of it that is gone already.
  std::uint64_t seed = 0;
  std::string strategy;
  std::string label;
  bool force = false;
  std::int64_t max_bytes = std::numeric_limits<std::int64_t>::max();
  bool one_at_a_time = false;  ///< Compile nothing ahead, so that a crash has one suspect.
  /// The workload's batches, if the caller has started to make them.
  std::shared_future<std::vector<IndexRows>> batches;
};

/// One for each of a problem's directions, forward first.
using Winners = std::vector<Winner>;

class TuningObserver : public ActivityLog {
 public:
  /// Told of each direction's run before any of its activities.
  virtual void on_run(const Run& /*run*/) {}
  virtual void on_trial(Direction /*direction*/, const Trial& /*trial*/) {}
  /// The tune's results are in the store. All that remains is to wait for compiles that nobody needs.
  virtual void on_stored() {}
  virtual void on_note(const std::string& /*note*/) {}
};

/// The stored winners, if they leave nothing to tune: all are current, and none was tuned on generated
/// indices while the workload has real ones.
std::optional<Winners> settled_winners(const Platform& platform, const DeviceInfo& device,
                                       const std::string& compiler, const Store& store,
                                       const Workload& workload);

/// Searches each direction, saving each trial as it finishes, and stores the winners together. It takes up
/// an unfinished run of the same request.
void tune(const Platform& platform, Device& device, Store& store, const TuningRequest& request,
          TuningObserver& observer);

}  // namespace sparsesmith
