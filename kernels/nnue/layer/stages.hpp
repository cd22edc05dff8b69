#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/nnue/layer/problem.hpp"

namespace sparsesmith {

inline constexpr int widest_range = 1024;

/// Neighbouring columns of one index row.
struct ColumnRange {
  int row;
  int column;
  int count;
};

/// How a gather would like a packed table laid out. The fields mean what they do in PackedLayout.
struct PackingWish {
  int plane_columns = 0;  ///< 0 asks for whole rows.
  int stripe = 0;
};

/// The stages that an operation puts round the families' row sums. It supplies an epilogue, which turns row
/// sums into outputs, and a prologue, which turns output gradients into the sums' gradients. The gather and
/// scatter families know operations only through this struct.
///
/// On the GPU an epilogue is a class template with `write<V>(args, row, column, sums)`. A prologue is one
/// with `read<V>(args, row, column)` and the members of SimplePrologue.
struct Stages {
  std::string epilogue_header;
  std::string fused_epilogue;  ///< It is empty where the epilogue needs more than one row's sums.
  std::string plain_epilogue;  ///< It only stores the sums, and leaves the rest to `finish`.
  std::optional<Step> finish;  ///< It is empty where the sums are the output.
  /// The epilogue for `pinned_gather`. `sides` and `span` repeat two of its constants.
  std::string sliced_epilogue;
  int sides = 1;
  std::int64_t span = 0;
  std::string prologue_header, prologue;
  Extent borrowed_state;  ///< It is set where `plain_epilogue` writes to the saved state.
  /// If it is set, it puts the steps that pack the table round a forward plan, and points the plan's kernels
  /// at the result.
  void (*pack)(const LayerTarget&, const Config&, PackingWish, Plan&) = nullptr;
  /// On the CPU, this gives the arguments with which the gather reads the packed table.
  LayerArgs (*packed_on_host)(const LayerProblem&, const LayerArgs&) = nullptr;
  /// These write the caller's flags of touched rows, for a family that does not. They come after its steps.
  std::vector<Step> flagging;
  std::vector<Step> after_backward;
  std::vector<Region> backward_staging;  ///< The scratch memory of those steps.

  /// The CPU's epilogue is `write_on_host`, and then `finish_on_host`, if it is set, over whole positions.
  void (*write_on_host)(const LayerProblem&, const Args&, ColumnRange, const float* sums) = nullptr;
  void (*finish_on_host)(const LayerProblem&, const Args&, int first_row, int last_row) = nullptr;
  /// The CPU's prologue.
  void (*read_on_host)(const LayerProblem&, const Args&, ColumnRange, float* gradient) = nullptr;
};

Stages stages_of(const LayerProblem& problem);

}  // namespace sparsesmith
