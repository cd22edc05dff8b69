#pragma once

#include "core/family.hpp"
#include "kernels/common/activation_option.hpp"
#include "kernels/common/table_problem.hpp"
#include "kernels/nnue/layer/args.h"

namespace sparsesmith {

/// `binary` rounds weights to multiples of a power of two, which 16-bit integers can hold exactly.
enum class Rounding : std::uint8_t { none, binary, other };

/// One of the tables that a composed problem joins. Row i has virtual row i modulo `virtual_rows` added.
struct TablePart {
  std::int64_t rows = 0;
  std::int64_t virtual_rows = 0;

  bool operator==(const TablePart&) const = default;
};

/// The parts in use come first.
using TableParts = std::array<TablePart, max_tables>;

/// The problem of an NNUE layer. The same families serve all three layers, so they share this struct.
struct LayerProblem : TableProblem {
  std::int64_t psqt = 0;  ///< The number of PSQT columns, which come last in a table row.
  std::int64_t head = 0;  ///< The buckets of a head with one output, which consumes a joined output.
  TableParts parts{};
  Activation activation = Activation::none;
  Rounding rounding = Rounding::none;
  bool joined = false;  ///< Whether a transformer activates its sums, instead of multiplying their halves.
  bool deterministic = false;  ///< Whether equal inputs must give equal bits.
  bool touched_rows = false;   ///< Whether the caller keeps the gradient, with a flag for each row.

  /// The index rows of each item of the batch: a position has a view from each side.
  int views() const { return rows_per_item(); }
  bool is_transformer() const { return views() == 2; }
  std::int64_t l1() const { return width - psqt; }
  bool is_composed() const { return parts[0].rows > 0; }
  bool may_save_bytes() const { return rounding == Rounding::binary && !joined && l1() % 16 == 0; }

  int tables() const {
    int count = max_tables;
    while (count > 1 && parts.at(static_cast<std::size_t>(count) - 1) == TablePart{}) --count;
    return count;
  }
};

using LayerTarget = TargetOf<LayerProblem>;
using LayerFamily = FamilyOf<LayerProblem>;

}  // namespace sparsesmith
