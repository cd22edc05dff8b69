#include "feed/instructions.hpp"

namespace sparsesmith::feed {
namespace {

using namespace chess;

Squares pawn_steps(int colour, int square) {
  const Squares one = colour == 0 ? only(square) << 8 : only(square) >> 8;
  return square >> 3 != (colour == 0 ? 1 : 6) ? one : one | (colour == 0 ? one << 8 : one >> 8);
}

std::uint16_t packed_within(Squares squares, Squares lines) {
  unsigned bits = 0;
  for (int bit = 0; lines != 0; lines &= lines - 1, ++bit)
    bits |= static_cast<unsigned>(squares >> lowest(lines) & 1) << bit;
  return static_cast<std::uint16_t>(bits);
}

}  // namespace

AttackTables::AttackTables() {
  Squares filled = 0;
  for (int square = 0; square < 64; ++square) {
    for (int piece = 0; piece < 12; ++piece) {
      reach[piece][square] =
          attacks(piece / 2, piece % 2, square, 0) | (piece / 2 == pawn ? pawn_steps(piece % 2, square) : 0);
    }
    for (int line = 0; line < 4; ++line) {
      halves[square][line][0] = line_through(square, line) & (only(square) - 1);
      halves[square][line][1] = line_through(square, line) & ~(only(square) - 1);
    }
    // A piece at the end of a line hides nothing.
    const Squares edges =
        (back_ranks & ~line_through(square, 2)) | ((file_a | file_h) & ~line_through(square, 3));
    for (const int type : {bishop, rook}) {
      const Squares lines = attacks(type, 0, square, 0), blockers = lines & ~edges;
      sliders[square][type - bishop] = {blockers, lines, filled};
      Squares occupied = 0;
      do {
        packed.at(filled++) = packed_within(attacks(type, 0, square, occupied), lines);
        occupied = (occupied - blockers) & blockers;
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
  // Every processor with BMI2 has popcnt, lzcnt and BMI1. AMD's pext takes hundreds of cycles before Zen 3.
  if (__builtin_cpu_supports("bmi2")) {
    const bool is_slow = __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h");
    return portable || is_slow ? Instructions::without_pext : Instructions::with_pext;
  }
#endif
  return Instructions::baseline;
}

}  // namespace sparsesmith::feed
