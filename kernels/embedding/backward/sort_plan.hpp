#pragma once

#include "kernels/embedding/lookup/planning.hpp"

namespace sparsesmith {

/// What a sort of the entries is for.
struct SortPurpose {
  /// The matrix whose rows are summed for each table row. Without one, the sort only finds the distinct rows.
  std::optional<MatrixField> from;
  MatrixField to = ARGS_FIELD(LookupArgs, grad_weight);
  bool compact = false;  ///< Whether `to` has a row only for each distinct table row.
  bool sparse = false;   ///< Whether the caller gets the list of distinct table rows.
  /// If this is set, the distinct table rows are listed in scratch memory, later GEMMs have a row for each,
  /// and the field carries their count from forward to backward.
  std::optional<Field<Tensor>> known_count;
};

/// Gives the purpose of a sort that sums `matrix` into the table's gradient, dense or sparse.
SortPurpose table_gradient_from(const LookupProblem& problem, MatrixField matrix);

/// Adds `piece` and, if the rows are to be summed, `share`.
void add_sort_choices(Space& space, bool sums);
Config with_sort_guess(Config config, const LookupProblem& problem);

/// The steps of row_sort.cuh or sparse_sort.cuh, and of share_reduce. `config` has the values of `row_space`
/// and of the sort, and may have `early`: the quarters of the table that are cleared while the entries are
/// placed.
void add_sort(Plan& plan, const LookupTarget& target, const Config& config, const SortPurpose& purpose);

}  // namespace sparsesmith
