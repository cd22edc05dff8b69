#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "db/store.hpp"
#include "runtime/settings.hpp"

namespace sparsesmith {

/// The store as a trainer uses it: nothing that is wrong with the file may stop a launch. A failure costs
/// one short wait and one warning, and the file is then left alone for a while.
class LaunchCache {
 public:
  LaunchCache(const Settings& settings, Log log, Clock clock);

  /// Each gives whether `work` ran to its end. The mode may forbid it.
  bool read(const std::function<void(const Store&)>& work);
  bool write(const std::function<void(Store&)>& work);

 private:
  bool attempt(Access access, double& retry_at, const std::function<void(Store&)>& work);

  std::string path_;
  Mode mode_;
  Log log_;
  Clock clock_;
  double read_again_at_, write_again_at_;
  bool warned_ = false;
};

}  // namespace sparsesmith
