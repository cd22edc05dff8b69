// The bit operations of the hot loops, with and without BMI2's pdep, and the choice of instructions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/chess_board.h"

namespace sparsesmith::feed {

enum class Instructions { baseline, without_pdep, with_pdep, avx512 };

/// `portable` rules out pdep and AVX-512. So does a processor that has pdep only in microcode.
Instructions best_instructions(bool portable);

/// All four words of a board, for the processor's vector unit.
using BoardWords = chess::Squares __attribute__((vector_size(sizeof(chess::Board))));

struct AttackTables {
  AttackTables();

  /// Gives the squares on the lines through `square` that lie behind an occupied one.
  chess::Squares hidden_from(std::size_t square, chess::Squares occupied) const {
    chess::Squares all = 0;
#pragma GCC unroll 4
    for (const Line& line : lines[square]) all |= line.hidden[line.key(occupied)];
    return all;
  }

  /// A piece on an empty board has these moves. Only a pawn's steps and captures differ.
  struct Reach {
    chess::Squares steps, captures, double_step, promotions;
  } reach[12][64]{};

  /// A line has at most six squares that can hide another. The factor gathers them in a product's top bits.
  struct Line {
    chess::Squares blockers, factor, hidden[64];

    chess::Squares key(chess::Squares occupied) const { return (occupied & blockers) * factor >> 58; }
  } lines[64][4]{};

  /// Each is a board that has the piece on every square.
  BoardWords filled[12]{};
  std::uint8_t nth_in_byte[8][256]{};
};

const AttackTables& attack_tables();

struct PortableBits {
  const AttackTables& tables = attack_tables();

  /// Gives square number `n` of a set that has more than `n`, from the running counts of its bytes.
  int nth(chess::Squares squares, unsigned n) const {
    constexpr chess::Squares ones = chess::file_a, tops = chess::file_h;
    chess::Squares sums = squares - (squares >> 1 & 0x55 * ones);
    sums = (sums & 0x33 * ones) + (sums >> 2 & 0x33 * ones);
    sums = ((sums + (sums >> 4)) & 0x0f * ones) * ones;
    const int shift = chess::lowest(((sums | tops) - (n + 1) * ones) & tops) - 7;
    return shift + tables.nth_in_byte[n - (sums << 8 >> shift & 0xff)][squares >> shift & 0xff];
  }
};

#ifdef __x86_64__
struct PdepBits {
  const AttackTables& tables = attack_tables();

  // The intrinsic could not be inlined through templates that are not compiled for BMI2 themselves.
  int nth(chess::Squares squares, unsigned n) const {
    asm("pdep %0, %1, %0" : "+r"(squares) : "r"(1ULL << n));
    return chess::lowest(squares);
  }
};

template <class Bits, class Work>
[[gnu::target("popcnt,lzcnt,bmi,bmi2,avx2"), gnu::flatten]] void with_bmi2(Work& work) {
  work(Bits{});
}
#endif

template <class Work>
[[gnu::flatten]] void with_baseline(Work& work) {
  work(PortableBits{});
}

/// Calls `work(bits)`, with all that it inlines compiled for the instructions.
template <class Work>
void with_instructions([[maybe_unused]] Instructions instructions, Work work) {
#ifdef __x86_64__
  if (instructions >= Instructions::with_pdep) return with_bmi2<PdepBits>(work);
  if (instructions == Instructions::without_pdep) return with_bmi2<PortableBits>(work);
#endif
  with_baseline(work);
}

}  // namespace sparsesmith::feed
