#pragma once

#include <optional>
#include <string>

#include "core/plan.hpp"
#include "core/problem.hpp"

namespace sparsesmith {

/// A run of columns in one index row.
struct Segment {
  int row;
  int column;
  int count;
};

/// What an operation puts after the row sums and before their gradient. The gather and scatter families
/// know operations only through this.
///
/// On the GPU an output is a class template with `write<V>(args, row, column, sums)`, and a gradient one
/// with `read<V>(args, row, column)`, and the members of SimpleGradient.
struct Ends {
  std::string header;
  std::string fused_output;    ///< Empty where the epilogue needs more than one row's sums.
  std::string plain_output;    ///< Leaves the sums for `finish`.
  std::optional<Step> finish;  ///< Empty where there is no epilogue.
  std::string gradient;
  Extent borrowed_state;  ///< Set where `plain_output` writes to the saved state.

  void (*write_on_host)(const Problem&, const Args&, Segment, const float* sums) = nullptr;
  /// If set, follows `write_on_host` for a range of whole positions.
  void (*finish_on_host)(const Problem&, const Args&, int first_row, int last_row) = nullptr;
  void (*read_on_host)(const Problem&, const Args&, Segment, float* gradient) = nullptr;
};

Ends ends_of(const Problem& problem);

}  // namespace sparsesmith
