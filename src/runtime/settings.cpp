#include "runtime/settings.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "core/error.hpp"
#include "runtime/nvrtc_places.hpp"
#include "runtime/spelling.hpp"

namespace sparsesmith {
namespace {

namespace fs = std::filesystem;

const Vocabulary modes{{"cached", "tune", "frozen", "off"}, {{"cache", "cached"}, {"tuning", "tune"}}};
const Vocabulary levels{{"error", "warn", "info", "debug"},
                        {{"errors", "error"}, {"warning", "warn"}, {"warnings", "warn"}}};
const Vocabulary limit_names{
    {"device", "sm_75", "sm_86", "sm_89"},
    {{"75", "sm_75"}, {"turing", "sm_75"}, {"86", "sm_86"}, {"89", "sm_89"}, {"ada", "sm_89"}}};
const Vocabulary switches{{"on", "off"}, {{"true", "on"}, {"yes", "on"}, {"false", "off"}, {"no", "off"}}};

template <class Enum>
void read_choice(const Environment& environment, const char* variable, const Vocabulary& words,
                 Enum& choice) {
  if (const auto value = environment(variable))
    choice = static_cast<Enum>(std::ranges::find(words.names, words.name_for(*value, variable)) -
                               words.names.begin());
}

int timing_period_of(const std::string& typed) {
  if (const auto state = switches.find(typed)) return *state == "on" ? default_timing_period : 0;
  try {
    return static_cast<int>(std::min<std::int64_t>(parse_count(typed, "SPARSESMITH_TIMING", 0), 1 << 30));
  } catch (const Error& error) {
    fail(error.kind(), "{}. It takes on, off, or N to time one launch in N", error.what());
  }
}

/// Gives an empty string if the user has no home folder.
std::string home_folder(const Environment& environment) {
  if (const auto home = environment("HOME")) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

fs::path cache_folder(const Environment& environment, const std::string& home) {
  if (const auto xdg = environment("XDG_CACHE_HOME"); xdg && xdg->starts_with('/')) return *xdg;
  // The temporary folder is no place for a user with no home, since anyone could plant code there.
  return fs::path(home.empty() ? "/" : home) / ".cache";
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

}  // namespace

std::string_view name_of(Mode mode) {
  return modes.names.at(static_cast<std::size_t>(mode));
}

std::optional<std::string> process_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

Settings::Settings(const Environment& untrimmed) : home_(home_folder(untrimmed)) {
  const Environment environment = [&](const char* name) {
    const std::string value = trimmed(untrimmed(name).value_or(""));
    return value.empty() ? std::nullopt : std::optional(value);
  };
  db_path = default_db_path = full_path(cache_folder(environment, home_) / "sparsesmith/tuning.db");
  feature_sets_folder = fs::path(db_path).replace_filename("feature-sets");
  name_caches(environment("SPARSESMITH_DB").value_or(""));
  if (const auto period = environment("SPARSESMITH_TIMING")) timing_period = timing_period_of(*period);
  if (const auto shares = environment("SPARSESMITH_SHARE_SAMPLES"))
    shares_samples =
        *shares == "1" || (*shares != "0" && switches.name_for(*shares, "SPARSESMITH_SHARE_SAMPLES") == "on");
  read_choice(environment, "SPARSESMITH_MODE", modes, mode);
  read_choice(environment, "SPARSESMITH_LOG", levels, log_level);
  read_choice(environment, "SPARSESMITH_LIMITS", limit_names, limits);
  if (const auto count = environment("SPARSESMITH_PROCESSORS"))
    processors =
        static_cast<int>(std::min<std::int64_t>(parse_count(*count, "SPARSESMITH_PROCESSORS", 0), 1 << 20));
  if (const auto budget = environment("SPARSESMITH_BUDGET"))
    budget_s = parse_seconds(*budget, "SPARSESMITH_BUDGET");
  const fs::path folder = own_folder();
  const auto nvrtc = environment("SPARSESMITH_NVRTC");
  nvrtc_is_named_ = nvrtc.has_value();
  nvrtc_places = nvrtc ? split(*nvrtc, ':')
                       : usual_nvrtc_places(folder, cache_folder(environment, home_), home_, environment);
  for (std::string& place : nvrtc_places) place = full_path(place);
  prefer_nvrtc_in(environment("SPARSESMITH_NVRTC_FIRST").value_or(""));
  std::error_code ignored;
  for (const char* relative : {"sparsesmith", "../bin/sparsesmith", "../../bin/sparsesmith"}) {
    if (program.empty() && fs::is_regular_file(folder / relative, ignored))
      program = (folder / relative).lexically_normal();
  }
}

std::string Settings::expanded(const std::string& path) const {
  require(!home_.empty() || !path.starts_with("~/"), "{} starts with ~, but HOME is not set", path);
  return expand_home(path, home_);
}

std::string Settings::full_path(const std::string& path) const {
  std::error_code failure;
  const fs::path full = fs::absolute(expanded(path), failure);
  return failure ? path : full.string();
}

void Settings::name_caches(std::string_view list) {
  const std::size_t colon = std::min(list.find(':'), list.size());
  if (colon > 0) db_path = full_path(std::string(list.substr(0, colon)));
  db_is_named = db_is_named || colon > 0;
  shared_db_paths = split(list.substr(colon), ':');
  std::erase(shared_db_paths, "");
  for (std::string& path : shared_db_paths) path = full_path(path);
}

std::string Settings::cache_list() const {
  std::vector<std::string> paths{db_path};
  paths.insert(paths.end(), shared_db_paths.begin(), shared_db_paths.end());
  // A colon can only have come from the folder that a relative name was given in.
  for (std::string& path : paths) {
    if (path.find(':') != std::string::npos) path = fs::path(path).lexically_proximate(fs::current_path());
    require(path.find(':') == std::string::npos, "the name of the cache {} holds a colon", path);
  }
  return join(paths, ":");
}

void Settings::prefer_nvrtc_in(std::string_view folders) {
  const std::vector<std::string> first = split(folders, ':');
  if (!nvrtc_is_named_) nvrtc_places.insert(nvrtc_places.begin(), first.begin(), first.end());
}

std::string Settings::nvrtc_assignment() const {
  return "SPARSESMITH_NVRTC=" + join(nvrtc_places, ":");
}

}  // namespace sparsesmith
