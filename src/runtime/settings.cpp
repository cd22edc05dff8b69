#include "runtime/settings.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

namespace fs = std::filesystem;

using FourNames = std::array<std::string_view, 4>;
constexpr FourNames mode_names{"cached", "tune", "frozen", "off"};
constexpr FourNames level_names{"error", "warn", "info", "debug"};

template <class Enum, class Names>
void read_choice(const Environment& environment, const char* variable, const Names& names, Enum& choice) {
  const auto value = environment(variable);
  if (!value) return;
  const auto* found = std::ranges::find(names, lower_case(*value));
  require(found != names.end(), "{} is '{}'; use one of: {}", variable, excerpt(*value),
          join({names.begin(), names.end()}, ", "));
  choice = static_cast<Enum>(found - names.begin());
}

fs::path cache_folder(const Environment& environment) {
  if (const auto xdg = environment("XDG_CACHE_HOME"); xdg && xdg->starts_with('/')) return *xdg;
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache";
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  if (found != nullptr) return fs::path(found->pw_dir) / ".cache";
  return fs::path(environment("TMPDIR").value_or("/tmp")) / text("sparsesmith-{}", getuid());
}

/// The folder of the program or shared library that holds this code. The loader's own name for it may be
/// relative to a folder that the process has since left, so the kernel is asked instead.
fs::path own_folder() {
  const auto here = reinterpret_cast<std::uintptr_t>(&own_folder);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    const std::uintptr_t start = std::strtoull(line.c_str(), &rest, 16),
                         end = std::strtoull(rest + 1, nullptr, 16);
    if (here >= start && here < end && line.find('/') != std::string::npos) {
      return fs::path(line.substr(line.find('/'))).parent_path();
    }
  }
  return {};
}

/// NVIDIA's wheels beside our own come first, so that the program and a trainer agree on one compiler.
std::vector<std::string> nvrtc_places_near(const fs::path& folder, const Environment& environment) {
  const fs::path wheels = folder.parent_path().parent_path() / "nvidia";
  std::vector<std::string> places{wheels / "cu13/lib", wheels / "cuda_nvrtc/lib", ""};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto toolkit = environment(variable)) places.push_back(*toolkit + "/lib64");
  }
  if (const auto conda = environment("CONDA_PREFIX")) places.push_back(*conda + "/lib");
  places.emplace_back("/usr/local/cuda/lib64");
  for (const std::string& built_with : split(SPARSESMITH_BUILD_NVRTC_FOLDER, ':'))
    places.push_back(built_with);
  return places;
}

}  // namespace

std::string_view name_of(Mode mode) {
  return mode_names.at(static_cast<std::size_t>(mode));
}

std::optional<std::string> process_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

Settings::Settings(const Environment& environment) {
  db_path = (cache_folder(environment) / "sparsesmith/tuning.db").string();
  name_caches(environment("SPARSESMITH_DB").value_or(""));
  if (const auto period = environment("SPARSESMITH_TIMING")) {
    const std::int64_t number = *period == "on"    ? default_timing_period
                                : *period == "off" ? 0
                                                   : parse_integer(*period).value_or(-1);
    require(number >= 0 && number <= 1 << 30,
            "SPARSESMITH_TIMING is '{}'; use on, off, or N to time one launch in N", excerpt(*period));
    timing_period = static_cast<int>(number);
  }
  read_choice(environment, "SPARSESMITH_MODE", mode_names, mode);
  read_choice(environment, "SPARSESMITH_LOG", level_names, log_level);
  read_choice(environment, "SPARSESMITH_LIMITS", std::array<std::string_view, 2>{"device", "sm_75"}, limits);
  if (const auto budget = environment("SPARSESMITH_BUDGET"))
    budget_s = parse_seconds(*budget, "SPARSESMITH_BUDGET");
  const fs::path folder = own_folder();
  const auto nvrtc = environment("SPARSESMITH_NVRTC");
  nvrtc_is_named_ = nvrtc.has_value();
  nvrtc_places = nvrtc ? split(*nvrtc, ':') : nvrtc_places_near(folder, environment);
  prefer_nvrtc_in(environment("SPARSESMITH_NVRTC_FIRST").value_or(""));
  std::error_code ignored;
  for (const char* relative : {"sparsesmith", "../bin/sparsesmith", "../../bin/sparsesmith"}) {
    if (program.empty() && fs::is_regular_file(folder / relative, ignored))
      program = (folder / relative).lexically_normal();
  }
}

void Settings::name_caches(std::string_view list) {
  const std::size_t colon = std::min(list.find(':'), list.size());
  if (colon > 0) db_path = list.substr(0, colon);
  shared_db_paths = split(list.substr(colon), ':');
  std::erase(shared_db_paths, "");
}

std::string Settings::cache_list() const {
  return shared_db_paths.empty() ? db_path : db_path + ':' + join(shared_db_paths, ":");
}

void Settings::prefer_nvrtc_in(std::string_view folders) {
  const std::vector<std::string> first = split(folders, ':');
  if (!nvrtc_is_named_) nvrtc_places.insert(nvrtc_places.begin(), first.begin(), first.end());
}

std::string Settings::nvrtc_assignment() const {
  return "SPARSESMITH_NVRTC=" + join(nvrtc_places, ":");
}

void Log::operator()(LogLevel level, std::string_view message) const {
  if (level > level_) return;
  const std::string line = text("sparsesmith: {}\n", message);
  if (sink_) {
    sink_(line);
  } else {
    std::fputs(line.c_str(), stderr);
  }
}

}  // namespace sparsesmith
