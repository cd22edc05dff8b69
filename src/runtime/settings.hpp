#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/log.hpp"

namespace sparsesmith {

enum class Mode { cached, tune, frozen, off };
/// These hold any GPU to what the oldest that we support can do, or to what a consumer card can.
enum class Limits { device, sm_75, sm_86, sm_89 };

inline constexpr double default_budget_s = 60;
inline constexpr int default_timing_period = 64;

std::string_view name_of(Mode mode);

/// Gives a variable's value, or nothing if it is unset or empty.
using Environment = std::function<std::optional<std::string>(const char* name)>;

std::optional<std::string> process_environment(const char* name);

/// All that the environment decides. Nothing else reads it.
struct Settings {
  /// Throws, naming the variable, on a value that means nothing.
  explicit Settings(const Environment& untrimmed = process_environment);

  std::string db_path;  ///< Absolute, so that a later change of directory does not move the cache.
  std::string default_db_path;
  std::string feature_sets_folder;  ///< The drop-in keeps the tables that it has learned here.
  bool db_is_named = false;
  bool shares_samples = false;  ///< Whether private indices may go into a file that others can read.
  std::vector<std::string> shared_db_paths;  ///< Read, and never written.
  Mode mode = Mode::cached;
  std::optional<double> budget_s;
  LogLevel log_level = LogLevel::warn;
  int timing_period = 0;  ///< One launch in so many is timed; 0 for none.
  Limits limits = Limits::device;
  int processors = 0;  ///< Unless it is 0, plans and tunes have only so many multiprocessors of a GPU.
  std::vector<std::string> nvrtc_places;
  /// The `sparsesmith` program, which runs tuning in a process of its own. Empty if it was not found.
  std::string program;

  bool leaves_cache_alone() const { return mode == Mode::frozen || mode == Mode::off; }

  /// Gives the path with any leading ~ expanded.
  std::string expanded(const std::string& path) const;

  /// Takes files separated by colons. An empty first one leaves `db_path` as it is.
  void name_caches(std::string_view list);
  std::string cache_list() const;

  /// Looks in `folders`, separated by colons, before the usual places, unless the user has named a place.
  void prefer_nvrtc_in(std::string_view folders);
  /// The variable that makes a child process find the same NVRTC.
  std::string nvrtc_assignment() const;

 private:
  std::string full_path(const std::string& path) const;

  std::string home_;
  bool nvrtc_is_named_;
};

}  // namespace sparsesmith
