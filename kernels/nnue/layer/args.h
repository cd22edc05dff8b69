// The arguments that the NNUE families use. Each NNUE operation derives its own struct from this one.
#pragma once

#include "kernels/common/table_args.h"

namespace sparsesmith {

/// The most separate tables that one problem may join.
constexpr int max_tables = 4;

/// Sums of squares are spread over so many slots, so that their atomics seldom meet.
constexpr int square_slots = 256;

struct LayerArgs : TableArgs {
  Tensor second_indices;  ///< With two views, `indices` holds White's and this holds Black's.

  Scratch staged;    ///< Forward's packed table, or the result of a prologue that runs apart.
  Scratch hot_ids;   ///< For each table row, its number among the hot rows.
  Scratch hot_rows;  ///< For each of those numbers, its table row.
  Scratch tile_starts, piece_starts,
      hot_sums;  ///< sorts/batch_sort.cuh and backward/grouping.cuh explain these.
  Scratch list_lengths, hot_list, hot_values;  ///< pinned_gather/kernel.cuh explains these.
  Scratch row_tasks, squares;  ///< backward/row_tasks.cuh and backward/squares.cuh explain these.

  int slots;  ///< The length of an index row. It is no constant, so that a new length needs no compiling.
  int tile;   ///< The number of index rows in a tile, in the plans that have tiles.
  int hot;    ///< The number of hot rows, for kernels that need it only to find addresses.

  float max_activation;
};

}  // namespace sparsesmith
