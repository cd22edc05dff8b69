#pragma once

#include <string>

#include "db/store.hpp"

namespace sparsesmith {

/// Settled for `batch`, facing forward.
Problem small_linear(std::int64_t batch = 600);

/// Stores a finished run whose one trial is its winner: the built-in default, with its true fingerprint.
/// `change` may alter the winner first.
Winner store_winner(Store& store, const DeviceInfo& device, const Problem& problem,
                    const std::function<void(Winner&)>& change = nullptr);

}  // namespace sparsesmith
