// A warp takes one board, and each lane one of its pieces. A lane loads all of its piece's features before it
// uses any, so the loads overlap, and one scan places them in both views' rows.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/nnue/board_features/args.h"

namespace sparsesmith {

/// Gives square number `n` of a set that has more than `n`.
SPARSESMITH_DEVICE int nth_square(chess::Squares squares, int n) {
  const int lower_count = __popc(static_cast<unsigned>(squares));
  int square = n < lower_count ? 0 : 32;
  const auto half = static_cast<unsigned>(squares >> square);
  if (square != 0) n -= lower_count;
  int place = 0;
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    if (__popc(half & ((1U << (place + step)) - 1)) <= n) place += step;
  }
  return square + place;
}

/// Both views' rows of one board, which the warp's lanes fill together.
template <int Slots>
struct WarpRows {
  int* rows[2];
  unsigned lengths = 0;  ///< Black's length is in the upper half.

  /// Appends `table[starts[view] + placed_at(target)]` for each of a lane's at most `Most` targets.
  template <int Most>
  SPARSESMITH_DEVICE void append(const chess::Board& board, chess::Squares targets, const int* table,
                                 const int (&starts)[2]) {
    const int rounds = Most == 1 ? 1 : static_cast<int>(largest_across_lanes<1>(chess::count(targets)));
    int found[Most][2];
#pragma unroll
    for (int i = 0; i < Most; ++i) {
      if (i >= rounds) break;
      const int placed = targets == 0 ? 0 : chess::placed_at(board, chess::lowest(targets));
      for (int view = 0; view < 2; ++view) found[i][view] = targets == 0 ? -1 : table[starts[view] + placed];
      targets &= targets - 1;
    }
    unsigned counts = 0;
#pragma unroll
    for (int i = 0; i < Most; ++i) {
      if (i >= rounds) break;
      counts += (found[i][0] >= 0 ? 1 : 0) + (found[i][1] >= 0 ? 1 << 16 : 0);
    }
    unsigned ends = counts;
#pragma unroll
    for (unsigned distance = 1; distance < 32; distance *= 2) {
      const unsigned below = __shfl_up_sync(whole_warp, ends, distance);
      if (threadIdx.x % 32 >= distance) ends += below;
    }
    const unsigned firsts = lengths + ends - counts;
    unsigned slots[2] = {firsts & 0xffff, firsts >> 16};
#pragma unroll
    for (int i = 0; i < Most; ++i) {
      if (i >= rounds) break;
      for (int view = 0; view < 2; ++view) {
        if (found[i][view] >= 0 && slots[view] < Slots) rows[view][slots[view]++] = found[i][view];
      }
    }
    lengths += __shfl_sync(whole_warp, ends, 31);
  }

  /// Pads the rows, and gives whether their features fitted.
  SPARSESMITH_DEVICE bool finish() const {
    const unsigned length[2] = {lengths & 0xffff, lengths >> 16};
    for (int view = 0; view < 2; ++view) {
      for (unsigned slot = length[view] / 32 * 32 + threadIdx.x % 32; slot < Slots; slot += 32) {
        if (slot >= length[view]) rows[view][slot] = -1;
      }
    }
    return larger(length[0], length[1]) <= Slots;
  }
};

template <class P>
SPARSESMITH_DEVICE void warp_boards(const ArgsOf<P>& args) {
  using namespace chess;
  constexpr int slots = row_slots(P::piece_tables, P::attacks != 0, P::pairs != 0);
  const unsigned number = blockIdx.x * (P::threads / 32) + threadIdx.x / 32;
  if (number >= static_cast<unsigned>(args.rows)) return;
  const auto lane = static_cast<int>(threadIdx.x % 32);
  const Board board = elements<const Board>(args.boards)[number];
  WarpRows<slots> rows{
      {reinterpret_cast<int*>(args.white.row(number)), reinterpret_cast<int*>(args.black.row(number))}};
  if (!board.is_sound()) {
    rows.finish();
    if (lane == 0) report(args, unsound_board_fault, number, 0);
    return;
  }
  // A lane without a piece follows the first piece, and is given no targets.
  const Squares if_piece = lane < count(board.occupied()) ? ~0ULL : 0;
  const int square = nth_square(board.occupied(), if_piece != 0 ? lane : 0),
            placed = placed_at(board, square);
  const ViewTables white(board, 0), black(board, 1);
  if constexpr (P::attacks != 0) {
    rows.template append<most_attacked>(
        board, attacked_from(board, square) & if_piece, elements<const int>(args.attack_table),
        {white.attacks + placed * placed_pieces, black.attacks + placed * placed_pieces});
  }
  if constexpr (P::pairs != 0) {
    rows.template append<most_paired>(
        board, paired_from(board, square) & if_piece, elements<const int>(args.pair_table),
        {white.pairs + placed * placed_pawns, black.pairs + placed * placed_pawns});
  }
#pragma unroll
  for (int table = 0; table < P::piece_tables; ++table) {
    rows.template append<1>(
        board, only(square) & if_piece, elements<const int>(args.piece_tables),
        {table * piece_table_size + white.pieces, table * piece_table_size + black.pieces});
  }
  if (!rows.finish() && lane == 0) report(args, full_row_fault, number, slots);
}

}  // namespace sparsesmith
