// How a collection's indices pass between IndexRows and a launch's arrays. An index row is one sample, with
// the indices of all its features, and each feature has a range of numbers of its own.
#pragma once

#include "kernels/embedding/embedding_collection/problem.hpp"

namespace sparsesmith {

/// The size of each feature's range: its table's rows, unless the numbers would then not fit an IndexRows.
std::vector<std::int64_t> feature_ranges(const CollectionProblem& problem);

/// Indices and offsets as a caller passes them.
struct FlatBatch {
  std::vector<std::int64_t> indices, offsets;
};

/// Gives the first samples of a batch, up to the size of a kept sample. Throws if the batch is not valid.
IndexRows samples_of(const CollectionProblem& problem, const FlatBatch& batch);

/// The tables that a check or a timing runs on. Each has only as many rows as a batch can tell apart, so that
/// tuning takes memory for the batch and not for the tables. All lie in one array, and so do their states.
struct FoldedTables {
  explicit FoldedTables(const CollectionProblem& problem);

  std::vector<Feature> directory;
  std::int64_t elements = 0, variances = 0;
};

/// Gives a batch in the rows of the folded tables. Equal indices stay equal, and others nearly always differ.
FlatBatch folded_batch(const CollectionProblem& problem, const FoldedTables& tables,
                       const IndexRows& samples);

}  // namespace sparsesmith
