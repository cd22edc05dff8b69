#include "feed/instructions.hpp"

namespace sparsesmith::feed {
namespace {

using namespace chess;

AttackTables::Reach reach_of(int type, int colour, int square) {
  const Squares captures = attacks(type, colour, square, 0);
  if (type != pawn) return {captures, captures};
  const auto ahead = [&](int ranks) {
    return colour == 0 ? only(square) << 8 * ranks : only(square) >> 8 * ranks;
  };
  const Squares double_step = square >> 3 == (colour == 0 ? 1 : 6) ? ahead(2) : 0;
  return {ahead(1) | double_step, captures, double_step, (ahead(1) | captures) & back_ranks};
}

AttackTables::Line line_of(int square, int line) {
  const Squares along = line_through(square, line);
  // A file's squares differ in rank, so the diagonal from c2 to h7 spreads them. The others differ in file.
  if (line == 3) return {along & ~back_ranks, 0x0080402010080400ULL >> (square & 7)};
  return {along & ~(file_a | file_h), file_a << 1};
}

}  // namespace

AttackTables::AttackTables() {
  for (int square = 0; square < 64; ++square) {
    for (int piece = 0; piece < 12; ++piece) {
      reach[piece][square] = reach_of(piece / 2, piece % 2, square);
      Board board{};
      board.put(square, piece / 2, piece % 2);
      filled[piece] |= BoardWords{board.planes[0], board.planes[1], board.planes[2], board.black};
    }
    for (int line = 0; line < 4; ++line) {
      Line& keys = lines[square][line] = line_of(square, line);
      const Squares along = line_through(square, line), below = along & (only(square) - 1);
      Squares occupied = 0;
      do {
        keys.hidden[keys.key(occupied)] = along ^ seen_along(below, along ^ below, occupied);
        occupied = (occupied - keys.blockers) & keys.blockers;
      } while (occupied != 0);
    }
  }
  for (unsigned byte = 0; byte < 256; ++byte) {
    for (unsigned rest = byte, n = 0; rest != 0; rest &= rest - 1)
      nth_in_byte[n++][byte] = static_cast<std::uint8_t>(lowest(rest));
  }
}

const AttackTables& attack_tables() {
  static const AttackTables tables;
  return tables;
}

Instructions best_instructions([[maybe_unused]] bool portable) {
#ifdef __x86_64__
  // Every processor with BMI2 has popcnt, lzcnt and BMI1. AMD's pdep takes hundreds of cycles before Zen 3.
  if (__builtin_cpu_supports("bmi2") && __builtin_cpu_supports("avx2")) {
    const bool is_slow = __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h");
    if (portable || is_slow) return Instructions::without_pdep;
    // Ice Lake and Zen 4 are the first with these, and have the rest of what the wide decoder uses.
    const bool is_wide = __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512vbmi") &&
                         __builtin_cpu_supports("avx512bitalg") && __builtin_cpu_supports("avx512vpopcntdq");
    return is_wide ? Instructions::avx512 : Instructions::with_pdep;
  }
#endif
  return Instructions::baseline;
}

}  // namespace sparsesmith::feed
