#pragma once

#include <optional>

#include "core/device.hpp"
#include "core/index_rows.hpp"
#include "core/problem.hpp"

namespace sparsesmith {

/// Copies a sparse layer's indices from the device, waiting for `stream`: at most 65,536 rows and 32 million
/// slots. Empty if they are no good to tune on: out of range, or all padding.
std::optional<IndexRows> capture_indices(Device& device, const Problem& problem, const Args& args,
                                         void* stream);

}  // namespace sparsesmith
