// Enumerations as words.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "core/error.hpp"

namespace sparsesmith {

template <std::size_t Count>
using Names = std::array<std::string_view, Count>;

/// Throws on an unknown name, listing the known ones.
template <class Enum, std::size_t Count>
Enum parse_name(const Names<Count>& names, std::string_view name, std::string_view what) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    fail(Failure::invalid_argument, "unknown {} '{}'; use one of: {}", what, excerpt(name),
         join({names.begin(), names.end()}, ", "));
  }
  return static_cast<Enum>(found - names.begin());
}

}  // namespace sparsesmith
