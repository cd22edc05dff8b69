#pragma once

#include "core/family.hpp"
#include "kernels/common/table_problem.hpp"

namespace sparsesmith {

enum class Pooling : std::uint8_t { none, sum, mean };
enum class TableGradient : std::uint8_t { dense, sparse, none };

inline constexpr std::array<const char*, 3> pooling_names{"none", "sum", "mean"};

/// Gives the pooling option. The embedding operations share its flag, so they must all declare it alike.
template <class Options>
Option pooling_option(Pooling Options::* member) {
  return Option::word("pooling", member, {pooling_names.begin(), pooling_names.end()},
                      {{"avg", "mean"}, {"average", "mean"}})
      .with_help("Of bags: sum (default) or mean; none for single rows");
}

/// The most indices in one launch.
inline constexpr std::int64_t largest_entries = std::int64_t{1} << 30;

/// The problem of an embedding operation. A bag's length is known only at run time, so `max_active` is a
/// bucket: a power of two that is no less than the mean length.
struct LookupProblem : TableProblem {
  std::int64_t outputs = 0;  ///< The outputs of embedding-linear's layer.
  Pooling pooling = Pooling::none;
  TableGradient gradient = TableGradient::dense;
  bool offsets = false;  ///< Whether bags differ in length.
  bool values_gradient = false;
  bool tf32 = false;    ///< Whether float32 GEMMs may round their inputs to TF32.
  bool tiered = false;  ///< Whether some of a prepared table's rows are in host memory.
};

using LookupTarget = TargetOf<LookupProblem>;
using LookupFamily = FamilyOf<LookupProblem>;

const Operation& embedding_operation();
const Operation& embedding_bag_operation();
const Operation& embedding_linear_operation();
const Operation& prepared_table_operation();

}  // namespace sparsesmith
