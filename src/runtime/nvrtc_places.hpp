// Where NVRTC is looked for, unless the user names a place.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/settings.hpp"

namespace sparsesmith {

/// `own_folder` holds this program or library, and `cache_folder` is the user's. The home may be empty.
std::vector<std::string> usual_nvrtc_places(const std::filesystem::path& own_folder,
                                            const std::filesystem::path& cache_folder,
                                            const std::string& home, const Environment& environment);

}  // namespace sparsesmith
