// A chess board in 32 bytes, as the reader gives it and board-features takes it. The host compiler and NVRTC
// both compile this file.
#pragma once

#include "core/args.h"

namespace sparsesmith::chess {

/// Bit s stands for square s, with a1 = 0, b1 = 1 and h8 = 63.
using Squares = unsigned long long;

constexpr int pawn = 0, knight = 1, bishop = 2, rook = 3, queen = 4, king = 5;
constexpr int most_pieces = 32;
constexpr Squares file_a = 0x0101010101010101, file_h = file_a << 7, back_ranks = 0xff000000000000ff;

SPARSESMITH_SHARED Squares only(int square) {
  return 1ULL << square;
}

#ifdef __CUDA_ARCH__
SPARSESMITH_SHARED int count(Squares squares) {
  return __popcll(squares);
}
SPARSESMITH_SHARED int lowest(Squares squares) {
  return __ffsll(static_cast<long long>(squares)) - 1;
}
SPARSESMITH_SHARED int highest(Squares squares) {
  return 63 - __clzll(static_cast<long long>(squares));
}
#else
SPARSESMITH_SHARED int count(Squares squares) {
  return __builtin_popcountll(squares);
}
SPARSESMITH_SHARED int lowest(Squares squares) {
  return __builtin_ctzll(squares);
}
SPARSESMITH_SHARED int highest(Squares squares) {
  return 63 - __builtin_clzll(squares);
}
#endif

constexpr const char* unsound_board =
    "a board does not have one king a side, at most 32 known pieces, and no pawn on rank 1 or 8";

/// On each square, the three planes spell the piece's type plus one, lowest bit first, or 0 if it is empty.
struct Board {
  Squares planes[3];
  Squares black;

  SPARSESMITH_SHARED Squares occupied() const { return planes[0] | planes[1] | planes[2]; }

  /// Colour 0 is White.
  SPARSESMITH_SHARED Squares of_colour(int colour) const {
    return occupied() & (black ^ (static_cast<Squares>(colour) - 1));
  }

  SPARSESMITH_SHARED Squares of_type(int type) const {
    const int code = type + 1;
    return (code & 1 ? planes[0] : ~planes[0]) & (code & 2 ? planes[1] : ~planes[1]) &
           (code & 4 ? planes[2] : ~planes[2]);
  }

  /// Gives -1 for an empty square.
  SPARSESMITH_SHARED int type_at(int square) const {
    return static_cast<int>((planes[0] >> square & 1) + (planes[1] >> square & 1) * 2 +
                            (planes[2] >> square & 1) * 4) -
           1;
  }

  /// A piece is twice its type, plus its colour.
  SPARSESMITH_SHARED int piece_at(int square) const {
    return 2 * type_at(square) + static_cast<int>(black >> square & 1);
  }

  SPARSESMITH_SHARED void clear(Squares squares) {
    for (Squares& plane : planes) plane &= ~squares;
    black &= ~squares;
  }

  /// The square must be empty.
  SPARSESMITH_SHARED void put(int square, int type, int colour) {
    for (int bit = 0; bit < 3; ++bit) planes[bit] |= static_cast<Squares>((type + 1) >> bit & 1) << square;
    black |= static_cast<Squares>(colour) << square;
  }

  /// Whether it has all that `unsound_board` lists.
  SPARSESMITH_SHARED bool is_sound() const {
    const Squares kings = of_type(king);
    return count(kings & black) == 1 && count(kings & ~black) == 1 && count(occupied()) <= most_pieces &&
           (of_type(king + 1) | (of_type(pawn) & back_ranks)) == 0;
  }
};

/// Gives the squares of a line that a slider sees, from the line's two halves below and above the slider.
SPARSESMITH_SHARED Squares seen_along(Squares below, Squares above, Squares occupied) {
  const Squares blockers = above & occupied;
  return (below | above) & (blockers ^ (blockers - only(highest((below & occupied) | 1))));
}

/// Lines 0 and 1 are the square's diagonals, 2 is its rank and 3 its file. None holds the square itself.
SPARSESMITH_SHARED Squares line_through(int square, int line) {
  const int file = square & 7, rank = square >> 3, shift = 8 * (line == 0 ? rank - file : rank + file - 7);
  const Squares diagonal = line == 0 ? 0x8040201008040201 : 0x0102040810204080;
  const Squares whole = line == 2    ? 0xffULL << 8 * rank
                        : line == 3  ? file_a << file
                        : shift >= 0 ? diagonal << shift
                                     : diagonal >> -shift;
  return whole ^ only(square);
}

/// Gives the squares that a piece attacks, whoever stands on them.
SPARSESMITH_SHARED Squares attacks(int type, int colour, int square, Squares occupied) {
  const Squares self = only(square), beside = (self & ~file_h) << 1 | (self & ~file_a) >> 1;
  if (type == pawn) return colour == 0 ? beside << 8 : beside >> 8;
  if (type == king) return beside | (beside | self) << 8 | (beside | self) >> 8;
  if (type == knight) {
    const Squares two_away = ((beside & ~file_h) << 1 | (beside & ~file_a) >> 1) & ~self;
    return beside << 16 | beside >> 16 | two_away << 8 | two_away >> 8;
  }
  Squares seen = 0;
  for (int line = 0; line < 4; ++line) {
    const Squares along = type == (line < 2 ? rook : bishop) ? 0 : line_through(square, line);
    seen |= seen_along(along & (self - 1), along & ~(self - 1), occupied);
  }
  return seen;
}

}  // namespace sparsesmith::chess
