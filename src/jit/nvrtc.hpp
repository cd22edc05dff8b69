#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace sparsesmith {

/// The folder, within the user's cache folder, into which we tell users to install NVRTC. No environment is
/// changed that way, so it needs no root and leaves alone the version that PyTorch has pinned.
inline constexpr std::string_view own_nvrtc_folder = "sparsesmith/nvrtc";

/// Where to look for NVRTC.
struct NvrtcSearch {
  /// Library files or their folders, in order. An empty string stands for the dynamic loader's own path.
  std::vector<std::string> places;
  int newest_major = 13;  ///< A driver loads no cubin from a later major version than its own.
};

/// NVRTC, loaded at run time. Any number of threads may compile at once.
class Nvrtc {
 public:
  /// The first NVRTC found that makes code which sm_<architecture> runs. Throws, saying what to install, if
  /// there is none.
  Nvrtc(const NvrtcSearch& search, int architecture);

  /// Gives text such as "nvrtc 13.0".
  const std::string& version() const { return version_; }
  const std::string& path() const { return path_; }
  /// The architecture that it compiles for: the card's, or else an earlier one whose code the card runs.
  int target() const { return target_; }

  /// A cubin. Throws with the compiler's log.
  std::string compile(const std::string& source, const std::vector<const char*>& more_flags = {}) const;

 private:
  struct Functions;

  void open(const std::string& file, int newest_major);

  int architecture_, target_ = 0;
  bool has_minimal_ = false;
  std::shared_ptr<Functions> functions_;
  std::string version_, path_;
};

}  // namespace sparsesmith
