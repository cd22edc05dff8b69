// The sorted entries of one tile, two to a word.
//
// A segment is any number of pairs and then one closing word. A pair has a row of the tile in each half. A
// closing word has the sign bit, the feature, and one row. Rows count from 1, and row 0 is zeros: a segment
// of even length closes with it, and the word 0 adds nothing.
#pragma once

#include "kernels/nnue/indices/indices.cuh"

namespace sparsesmith::packed {

constexpr int row_bits = 11, feature_bits = 20;
constexpr unsigned row_mask = (1U << row_bits) - 1, feature_mask = (1U << feature_bits) - 1;
constexpr unsigned closing_bit = 1U << 31;

/// A share of the words begins on a multiple of this, and a warp lists this many index rows.
constexpr int share_unit = 8, list_rows = 8;

SPARSESMITH_DEVICE bool closes(unsigned word) {
  return word >= closing_bit;
}

SPARSESMITH_DEVICE unsigned feature_of(unsigned word) {
  return word >> row_bits & feature_mask;
}

struct Tile {
  unsigned* length;  ///< The words in use.
  unsigned* words;
  unsigned* cut_features;  ///< For each `share_unit` words that end in a pair, that pair's feature.

  SPARSESMITH_DEVICE Tile(const LayerArgs& args, unsigned number)
      : length(elements<unsigned>(args.counters) + number),
        words(elements<unsigned>(args.entry_keys) + 1LL * number * args.tile * args.slots),
        cut_features(elements<unsigned>(args.tile_starts) +
                     1LL * number * (args.tile / share_unit) * args.slots) {}
};

}  // namespace sparsesmith::packed
