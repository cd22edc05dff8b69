#pragma once

#include <optional>

#include "runtime/launch_cache.hpp"
#include "runtime/loader.hpp"

namespace sparsesmith {

struct Call;

/// Notes in the cache what `tune` needs to know of the problems that run without a winner: their batches,
/// their real indices and their costs.
class MissLog {
 public:
  MissLog(LaunchCache& cache, const Log& log) : cache_(cache), log_(log) {}

  /// Gives the miss as it is stored, or nothing if it was not.
  std::optional<Miss> note(const Device& device, const Call& call);

  /// Keeps the call's indices, for which it waits. Unless `insists`, a degenerate batch takes no other's
  /// place. Gives whether a later batch might be a better one.
  bool keep_sample(Device& device, const Call& call, bool insists);

  /// Adds what these passes' launches have cost since the last time. With `only_if_doubled`, it leaves the
  /// file alone until some pass has had twice the launches that are stored.
  void save_costs(const std::vector<PreparedPointer>& passes, bool only_if_doubled);

 private:
  LaunchCache& cache_;
  const Log& log_;
};

}  // namespace sparsesmith
