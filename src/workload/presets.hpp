#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/problem.hpp"
#include "workload/generator.hpp"

namespace sparsesmith {

struct Preset {
  std::string name;
  Op op;  ///< The operation that its trainer launches.
  std::int64_t inputs, width, max_active, index_rows;
  bool values;
  Profile profile;
  std::string users;
  /// If set, its trainer launches composed-transformer on these tables, unless the patch does not know the
  /// model.
  TableParts parts{};
};

inline constexpr std::string_view headline_preset = "threats-1024";
inline constexpr std::string_view small_preset = "halfka-128";

const std::vector<Preset>& presets();

/// Throws, listing the names, if there is no such preset.
const Preset& find_preset(std::string_view name);

}  // namespace sparsesmith
