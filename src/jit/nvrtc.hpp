#pragma once

#include <memory>
#include <string>
#include <vector>

namespace sparsesmith {

/// Where to look for NVRTC.
struct NvrtcSearch {
  /// Library files or their folders, in order. An empty string stands for the dynamic loader's own path.
  std::vector<std::string> places;
  int newest_major = 13;  ///< A driver loads no cubin from a later major version than its own.
};

/// NVRTC, loaded at run time. Any number of threads may compile at once.
class Nvrtc {
 public:
  /// The first NVRTC found that can target sm_<architecture>. Throws, saying what to install, if there is
  /// none.
  Nvrtc(const NvrtcSearch& search, int architecture);

  /// Gives text such as "nvrtc 13.0".
  const std::string& version() const { return version_; }
  const std::string& path() const { return path_; }

  /// A cubin. Throws with the compiler's log.
  std::string compile(const std::string& source, const std::vector<const char*>& more_flags = {}) const;

 private:
  struct Functions;

  void open(const std::string& file, int newest_major);

  int architecture_;
  std::shared_ptr<Functions> functions_;
  std::string version_, path_;
};

}  // namespace sparsesmith
