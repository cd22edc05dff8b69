#include "runtime/nvrtc_places.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "jit/nvrtc.hpp"

namespace sparsesmith {
namespace {

namespace fs = std::filesystem;

/// PyTorch takes NVRTC from NVIDIA's wheels, or on aarch64 has it among its own libraries.
void add_wheels(std::vector<std::string>& places, const fs::path& packages) {
  for (const char* folder : {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "torch/lib"})
    places.push_back(packages / folder);
}

/// Gives the prefixes into which a bare `pip install` may have put its packages.
std::vector<fs::path> python_prefixes(const std::string& home, const Environment& environment) {
  std::vector<fs::path> prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = environment(variable)) prefixes.emplace_back(*prefix);
  }
  for (const std::string& folder : split(environment("PATH").value_or(""), ':')) {
    if (folder.starts_with('/')) prefixes.push_back((fs::path(folder) / "..").lexically_normal());
  }
  if (!home.empty()) prefixes.push_back(fs::path(home) / ".local");
  return prefixes;
}

/// Gives the folders of packages under a prefix that have any of NVIDIA's wheels, or PyTorch.
std::set<fs::path> package_folders(const fs::path& prefix) {
  constexpr int oldest_python = 8, latest_python = 19;
  std::set<fs::path> found;
  std::error_code ignored;
  for (int minor = oldest_python; minor <= latest_python; ++minor) {
    const fs::path library = prefix / text("lib/python3.{}", minor);
    if (!fs::exists(library, ignored)) continue;
    for (const fs::path& packages : {library / "site-packages", library / "dist-packages"}) {
      if (fs::exists(packages / "nvidia", ignored) || fs::exists(packages / "torch", ignored))
        found.insert(packages);
    }
  }
  return found;
}

}  // namespace

std::vector<std::string> usual_nvrtc_places(const fs::path& own_folder, const fs::path& cache_folder,
                                            const std::string& home, const Environment& environment) {
  std::vector<std::string> places;
  // The wheels beside our own come first, so that the program and a trainer agree on one compiler.
  add_wheels(places, own_folder.parent_path().parent_path());
  places.emplace_back();
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto toolkit = environment(variable)) places.push_back(*toolkit + "/lib64");
  }
  if (const auto conda = environment("CONDA_PREFIX")) places.push_back(*conda + "/lib");
  places.emplace_back("/usr/local/cuda/lib64");
  std::ranges::move(split(SPARSESMITH_BUILD_NVRTC_FOLDER, ':'), std::back_inserter(places));
  add_wheels(places, cache_folder / own_nvrtc_folder);
  std::set<fs::path> seen;
  for (const fs::path& prefix : python_prefixes(home, environment)) {
    for (const fs::path& packages : package_folders(prefix)) {
      if (seen.insert(packages).second) add_wheels(places, packages);
    }
  }
  return places;
}

}  // namespace sparsesmith
