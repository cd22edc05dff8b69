// Reading a table's rows, wherever and however they lie.
#pragma once

#include "kernels/embedding/lookup/entries.cuh"

namespace sparsesmith {

/// The matrix P::from as it is, unless P::plane_columns is set. Then it is packed: planes of that many
/// columns, one after another, each with a row for every table row. A P::tiered table has its cold rows
/// elsewhere.
template <class P>
struct Source {
  static constexpr int element_bytes = element::bytes(P::dtype), bytes = P::vector * element_bytes;

  static SPARSESMITH_DEVICE unsigned place_of(const ArgsOf<P>& args, unsigned row) {
    if constexpr (P::reordered || P::tiered) {
      const auto* places = elements<unsigned>(args.row_places);
      if (P::tiered && places == nullptr) return row | cold_place;
      return row == no_row ? no_row : load_words<4>(places + row).at[0];
    } else {
      return row;
    }
  }

  static SPARSESMITH_DEVICE char* address(const ArgsOf<P>& args, unsigned place, int column) {
    if constexpr (P::tiered) {
      char* first = place >= cold_place ? elements<char>(args.cold_rows) : elements<char>(args.*P::from);
      return first + 1ULL * (place & ~cold_place) * (P::width * element_bytes) + column * element_bytes;
    } else if constexpr (P::plane_columns > 0) {
      constexpr unsigned pitch = P::plane_columns * element_bytes;
      return elements<char>(args.*P::from) + 1ULL * (column / P::plane_columns) * P::inputs * pitch +
             column % P::plane_columns * element_bytes + 1ULL * place * pitch;
    } else {
      return matrix_row<P>(args.*P::from, place) + column * element_bytes;
    }
  }

  static SPARSESMITH_DEVICE Words<bytes> read(const ArgsOf<P>& args, unsigned place, int column) {
    if constexpr (P::plane_columns == 1) {
      Words<bytes> words{};
#pragma unroll
      for (int i = 0; i < P::vector; ++i) {
        words.at[i * element_bytes / 4] |= load_words<element_bytes>(address(args, place, column + i)).at[0]
                                           << i * element_bytes % 4 * 8;
      }
      return words;
    } else {
      return load_words<bytes>(address(args, place, column));
    }
  }
};

}  // namespace sparsesmith
