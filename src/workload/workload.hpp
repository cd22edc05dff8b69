#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "core/operation.hpp"
#include "workload/generator.hpp"

namespace sparsesmith {

/// A problem, its exact batch size, and where its indices come from.
struct Workload {
  Problem problem;  ///< Facing forward.
  std::int64_t batch = 0;
  std::string preset;  ///< The name is empty unless the shape is exactly a preset's.
  Profile profile;
  std::shared_ptr<const IndexRows> sample;  ///< Real indices; null to generate them from the profile.
  bool sample_is_kept = false;              ///< Whether the sample came from the cache.
  double budget_share = 1;                  ///< A preset's operations divide the default budget.

  /// Equal indices have an equal id. Times are comparable only under one id and batch.
  std::string id() const;
  /// The batches that a timing rotates through.
  std::vector<IndexRows> batches() const;
  /// Makes them on another thread.
  std::shared_future<std::vector<IndexRows>> start_batches() const;
  std::string title() const;
};

/// The other problems that the drop-in launches in a step of Stockfish's default net.
std::vector<Workload> step_workloads();

/// The profile of generated indices for a shape that no preset has.
Profile usual_profile(const IndexShape& shape);

/// Gives a workload with generated indices. If a preset has exactly this shape, it takes its name and
/// profile.
Workload workload_of(const Problem& problem, std::int64_t batch);

}  // namespace sparsesmith
