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

  /// Calls `work` for the first file and then for each shared one, as far as they can be read.
  void read(const std::function<void(const Store&)>& work);
  /// Gives whether `work` ran to its end on the first file. The mode may forbid it.
  bool write(const std::function<void(Store&)>& work);

 private:
  struct File {
    std::string path;
    double read_again_at;
    bool warned = false;
  };

  bool attempt(File& file, double& retry_at, const std::function<void()>& work);

  std::vector<File> files_;
  Mode mode_;
  Log log_;
  Clock clock_;
  double write_again_at_;
};

}  // namespace sparsesmith
