#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/problem.hpp"
#include "workload/generator.hpp"

namespace sparsesmith {

/// A problem, its exact batch size, and where its indices come from.
struct Workload {
  Problem problem;  ///< Facing forward.
  std::int64_t batch = 0;
  std::string preset;  ///< Empty unless the shape is exactly a preset's.
  Profile profile;
  std::shared_ptr<const IndexRows> sample;  ///< Real indices; null to generate them from the profile.
  double budget_share = 1;                  ///< Of the default budget: a preset's operations divide it.

  /// The same for the same indices. Times are comparable only under one id and batch.
  std::string id() const;
  /// The batches that a timing rotates through.
  std::vector<IndexRows> batches() const;
  std::string title() const;
};

}  // namespace sparsesmith
