// Pieces of spaces and plans that the embedding operations' GPU families share.
#pragma once

#include "kernels/common/planning.hpp"
#include "kernels/embedding/lookup/args.h"
#include "kernels/embedding/lookup/problem.hpp"

namespace sparsesmith {

inline bool is_plain_lookup(const Operation& operation) {
  return &operation == &embedding_operation() || &operation == &embedding_bag_operation();
}

/// The most entries that a batch of this problem has.
inline std::int64_t most_entries(const LookupProblem& problem) {
  return problem.most_rows() * problem.max_active;
}

inline std::int64_t row_bytes(const LookupProblem& problem) {
  return problem.width * problem.element_bytes();
}

/// Gives an extent of `each` for every started group of `entries` entries, which is a power of two.
Extent per_entries(const LookupProblem& problem, std::int64_t each, std::int64_t entries);

/// As `make_kernel`, with the constants of entries.cuh. Going backward, a mean's factors count as values.
Kernel embedding_kernel(const LookupProblem& problem, std::string name, std::string header, int threads,
                        const Constants& more = {});

/// The slice parameters and `in_flight`, for a group of lanes that moves a slice of rows.
Space row_space(const LookupProblem& problem, int widest_vector);
Space row_space(const LookupProblem& problem);
Config row_guess(std::string_view family, const LookupProblem& problem);

/// A kernel with a config of `row_space`, whose groups each take `entries` entries; with 0, one output row.
Step row_step(const LookupProblem& problem, const Config& config, std::string name, std::string header,
              int entries, const Constants& more);

/// The layout from which source.cuh reads the table's rows.
struct SourceLayout {
  MatrixField matrix = ARGS_FIELD(LookupArgs, weight);
  std::int64_t plane_columns = 0;
  bool reordered = false, tiered = false;

  void apply(Kernel& kernel) const;
};

/// Gives the `copy_rows` step that copies the looked-up rows into `to`.
Step copy_step(const LookupProblem& problem, const Config& config, const SourceLayout& from, MatrixField to);

/// The forward pass of `embedding` or `embedding-bag`.
std::vector<Step> lookup_steps(const LookupTarget& target, const Config& config, const SourceLayout& from);

/// Adds the step for the gradient of per-sample weights, if the problem wants it.
void add_values_gradient(Plan& plan, const LookupProblem& problem);

}  // namespace sparsesmith
