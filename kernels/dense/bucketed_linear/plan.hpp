// The plans of the GPU's families, which differ in the product that a block makes.
#pragma once

#include "kernels/common/planning.hpp"
#include "kernels/dense/bucketed_linear/problem.hpp"

namespace sparsesmith {

using BucketedTarget = TargetOf<BucketedProblem>;

/// The shape of one block's work, as TileProduct or TensorProduct takes it. The block takes `span` rows of
/// the batch.
struct Tiling {
  bool has_tensor_cores;
  int span, rows, columns, depth, each_rows, splits;

  int threads() const { return (has_tensor_cores ? 2 * rows : rows / each_rows * (columns / 4)) * splits; }

  /// It bounds the registers that hold a step's loads and the sums, and gives every row of the tile a thread.
  bool is_sound() const;
  std::int64_t shared_bytes() const;
};

/// The side of a tile that covers `features`, within bounds.
int side_for(std::int64_t features, int low, int high);

/// Gives a chunk of rows for the weight's gradient that leaves a few blocks for each multiprocessor.
int usual_chunk(const BucketedTarget& target);

/// Each bucket, and the bad rows, may end in a span that is not full.
Extent for_each_span(const BucketedProblem& problem, int span, std::int64_t each);

/// As `make_kernel`, with the layer's shape among the constants.
Kernel bucketed_kernel(const BucketedProblem& problem, const char* name, const char* header, int threads,
                       const Constants& more);

/// `partials` leaves a gradient of the weight for each `chunk` rows. The last kernel adds those up, and with
/// `inputs` also makes the input's gradient.
Plan plan_with_partials(const BucketedProblem& problem, int chunk, const Step& partials,
                        const std::optional<Tiling>& inputs);

Plan bucketed_forward_plan(const BucketedProblem& problem, const Tiling& tiling);
Plan bucketed_backward_plan(const BucketedProblem& problem, const Tiling& weights, const Tiling& inputs);

}  // namespace sparsesmith
