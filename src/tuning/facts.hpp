// What a tune records for reports, beside its trials.
#pragma once

#include <map>
#include <string>

#include "core/device.hpp"
#include "core/index_rows.hpp"

namespace sparsesmith {

using Facts = std::map<std::string, std::string>;

/// mean_entries, touched_rows, and skew: the share of entries on the hottest 1, 2, 4, ... rows,
/// comma-separated.
Facts facts_of(const IndexRows& batch);

/// memory_ceiling, l2_ceiling and l1_ceiling, in bytes a microsecond, where the device can measure them.
Facts measure_ceilings(Device& device, std::int64_t max_bytes);

}  // namespace sparsesmith
