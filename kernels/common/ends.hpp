#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/family.hpp"

namespace sparsesmith {

inline constexpr int widest_segment = 1024;

/// A run of columns in one index row.
struct Segment {
  int row;
  int column;
  int count;
};

/// How a gather would like a packed table laid out; the fields are PackedLayout's.
struct PackingWish {
  int plane_columns = 0;  ///< 0 for whole rows.
  int run = 0;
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
  std::string sliced_output;   ///< For `pinned_gather`, with these two of its members:
  int sides = 1;
  std::int64_t span = 0;
  std::string gradient_header, gradient;
  Extent borrowed_state;  ///< Set where `plain_output` writes to the saved state.
  /// If set, puts the steps that pack the table around a forward plan, and points its kernels at the result.
  void (*pack)(const Target&, const Config&, PackingWish, Plan&) = nullptr;
  /// On the CPU, gives the arguments with which the gather reads the packed table.
  Args (*packed_on_host)(const Problem&, Args) = nullptr;
  std::vector<Step> after_backward;

  void (*write_on_host)(const Problem&, const Args&, Segment, const float* sums) = nullptr;
  /// If set, follows `write_on_host` for a range of whole positions.
  void (*finish_on_host)(const Problem&, const Args&, int first_row, int last_row) = nullptr;
  void (*read_on_host)(const Problem&, const Args&, Segment, float* gradient) = nullptr;
};

Ends ends_of(const Problem& problem);

}  // namespace sparsesmith
