#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/option.hpp"
#include "workload/generator.hpp"

namespace sparsesmith {

struct Preset {
  std::string name;
  std::string op;  ///< The operation that its trainer launches.
  std::int64_t inputs, width, max_active, index_rows;
  Profile profile;
  std::string users;
  OptionValues more_options = {};
  /// A second operation that its trainer may launch instead, with options that only that one has.
  std::string second_op = {};
  OptionValues second_options = {};

  /// The options that it gives to any operation that has them.
  OptionValues options() const;
};

/// A command line that names neither an operation nor a preset stands for this operation.
inline constexpr std::string_view plain_operation = "sparse-linear";
inline constexpr std::string_view headline_preset = "threats-1024";
inline constexpr std::string_view small_preset = "halfka-128";

const std::vector<Preset>& presets();

/// The option values and the batch of each of `step_workloads`.
std::vector<std::pair<std::string, std::int64_t>> step_problems();

/// Throws, listing the names, if there is no such preset.
const Preset& find_preset(std::string_view name);

}  // namespace sparsesmith
