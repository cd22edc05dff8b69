// The bit operations of the hot loops, with and without BMI2's pext and pdep, and the choice between them.
#pragma once

#include <array>
#include <cstdint>

#include "core/chess_board.h"

namespace sparsesmith::feed {

enum class Instructions { baseline, without_pext, with_pext };

/// `portable` rules out pext, as does a processor that has it only in microcode.
Instructions best_instructions(bool portable);

struct AttackTables {
  AttackTables();

  /// For each piece and square, these are the attacks on an empty board. A pawn's steps ahead count too.
  chess::Squares reach[12][64]{};
  /// Each square has its four lines, as the halves below and above it.
  chess::Squares halves[64][4][2]{};
  /// A slider's attacks along two lines are `packed[first + pext(occupied, blockers)]`, spread over `lines`.
  struct Slider {
    chess::Squares blockers, lines, first;
  } sliders[64][2]{};
  std::array<std::uint16_t, 5248 + 102400> packed{};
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

  /// Gives the squares on the lines through `square` that lie behind an occupied one.
  chess::Squares hidden_from(int square, chess::Squares occupied) const {
    chess::Squares hidden = 0;
#pragma GCC unroll 4
    for (const auto& [below, above] : tables.halves[square])
      hidden |= (below | above) ^ chess::seen_along(below, above, occupied);
    return hidden;
  }
};

#ifdef __x86_64__
struct PextBits {
  const AttackTables& tables = attack_tables();

  // The intrinsics could not be inlined through templates that are not compiled for BMI2 themselves.
  static chess::Squares extract(chess::Squares bits, chess::Squares mask) {
    asm("pext %2, %1, %0" : "=r"(bits) : "r"(bits), "rm"(mask));
    return bits;
  }
  static chess::Squares deposit(chess::Squares bits, chess::Squares mask) {
    asm("pdep %2, %1, %0" : "=r"(bits) : "r"(bits), "rm"(mask));
    return bits;
  }

  int nth(chess::Squares squares, unsigned n) const { return chess::lowest(deposit(1ULL << n, squares)); }

  chess::Squares hidden_from(int square, chess::Squares occupied) const {
    chess::Squares hidden = 0;
#pragma GCC unroll 2
    for (const auto& [blockers, lines, first] : tables.sliders[square])
      hidden |= lines ^ deposit(tables.packed[first + extract(occupied, blockers)], lines);
    return hidden;
  }
};

template <class Bits, class Work>
[[gnu::target("popcnt,lzcnt,bmi,bmi2"), gnu::flatten]] void with_bmi2(Work& work) {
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
  if (instructions == Instructions::with_pext) return with_bmi2<PextBits>(work);
  if (instructions == Instructions::without_pext) return with_bmi2<PortableBits>(work);
#endif
  with_baseline(work);
}

}  // namespace sparsesmith::feed
