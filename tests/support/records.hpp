#pragma once

#include <string>

#include "db/store.hpp"

namespace sparsesmith {

/// Gives the validated problem that text such as "op=decay columns=8" stands for.
Problem problem_of(std::string_view fields, std::int64_t batch);

/// It is validated for `batch`, and faces forward.
Problem small_linear(std::int64_t batch = 600, std::int64_t inputs = 500);

/// Stores a finished run whose one trial is its winner: the built-in default, with its true fingerprint.
/// `change` may alter the winner first.
Winner store_winner(Store& store, const DeviceInfo& device, const Problem& problem,
                    const std::function<void(Winner&)>& change = nullptr);

}  // namespace sparsesmith
