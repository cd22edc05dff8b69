#pragma once

#include "kernels/embedding/planning.hpp"

namespace sparsesmith {

/// What a sort of the entries is for.
struct SortPurpose {
  std::optional<int>
      from;  ///< The matrix whose rows are summed for each table row; none to only find the distinct rows.
  int to = slot::grad_weight;
  bool compact = false;     ///< Whether `to` has a row only for each distinct table row,
  bool sparse = false;      ///< whose numbers go to the caller,
  bool lists_rows = false;  ///< or to scratch memory, for products that then have as many rows.
};

/// For the table's gradient, in the problem's form.
SortPurpose table_gradient_from(const Problem& problem, int matrix);

/// Adds `piece` and, if the rows are to be summed, `share`.
void add_sort_choices(Space& space, bool sums);
Config with_sort_guess(Config config, const Problem& problem);

/// The steps of sort.cuh and share_reduce. `config` has the values of `row_space` and of the sort, and may
/// have `early`: the quarters of the table that are cleared while the entries are placed.
void add_sort(Plan& plan, const Target& target, const Config& config, const SortPurpose& purpose);

}  // namespace sparsesmith
