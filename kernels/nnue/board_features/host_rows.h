#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/nnue/board_features/args.h"

namespace sparsesmith::chess {

/// Both views' features of one board. There is room for any sound board's, so appending needs no check.
class HostRows {
 public:
  /// The board must be sound. A table without memory is left out.
  void fill(const BoardArgs& args, std::int64_t piece_tables, const Board& board) {
    int placed[64];
    for_each(board.occupied(), [&](int square) { placed[square] = placed_at(board, square); });
    const ViewTables white(board, 0), black(board, 1);
    const auto append = [&](Squares targets, const Tensor& table, int for_white, int for_black) {
      for_each(targets, [&](int square) {
        add(0, elements<const int>(table)[for_white + placed[square]]);
        add(1, elements<const int>(table)[for_black + placed[square]]);
      });
    };
    for_each(args.attack_table.data != nullptr ? board.occupied() : 0, [&](int from) {
      const int start = placed[from] * placed_pieces;
      append(attacked_from(board, from), args.attack_table, white.attacks + start, black.attacks + start);
    });
    for_each(args.pair_table.data != nullptr ? board.of_type(pawn) : 0, [&](int from) {
      const int start = placed[from] * placed_pawns;
      append(paired_from(board, from), args.pair_table, white.pairs + start, black.pairs + start);
    });
    for (int start = 0; start < piece_tables * piece_table_size; start += piece_table_size)
      append(board.occupied(), args.piece_tables, white.pieces + start, black.pieces + start);
  }

  std::span<const int> row(int view) const {
    return {features_[view], static_cast<std::size_t>(lengths_[view])};
  }

  /// Writes a padded row, and gives whether the features fitted.
  bool write(int view, char* row, std::int64_t slots) const {
    int* const end =
        std::copy_n(features_[view], std::min(lengths_[view], slots), reinterpret_cast<int*>(row));
    std::fill(end, reinterpret_cast<int*>(row) + slots, -1);
    return lengths_[view] <= slots;
  }

 private:
  template <class Visit>
  static void for_each(Squares squares, Visit visit) {
    for (; squares != 0; squares &= squares - 1) visit(lowest(squares));
  }

  void add(int view, int feature) {
    features_[view][lengths_[view]] = feature;
    lengths_[view] += feature >= 0 ? 1 : 0;
  }

  int features_[2][most_pieces * (most_attacked + most_paired + most_piece_tables)];
  std::int64_t lengths_[2]{};
};

}  // namespace sparsesmith::chess
