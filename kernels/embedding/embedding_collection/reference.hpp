#pragma once

#include "kernels/embedding/embedding_collection/problem.hpp"

namespace sparsesmith {

/// Gives a batch as a launch on the folded tables takes it.
Inputs collection_indices(const CollectionProblem& problem, const IndexRows& samples);

/// Gives the folded tables with their optimizer's state, and what float64 makes of one step on them.
Example collection_example(const CollectionProblem& problem, const IndexRows& samples,
                           ExampleOptions options);

}  // namespace sparsesmith
