// The arguments of every operation that reads rows of a table by index.
#pragma once

#include "core/args.h"

namespace sparsesmith {

/// An index was not a row of the table.
constexpr unsigned row_fault = fault_kind<'r', 'o', 'w', 's'>;

struct TableArgs : Args {
  Tensor indices, values;
  Tensor weight, bias, out;
  Tensor grad_out, grad_weight, grad_bias;

  Scratch counters;  ///< It has a counter for each table row.
  Scratch entry_keys, entry_rows,
      entry_values;  ///< These have an element for each entry, sorted by table row.
};

}  // namespace sparsesmith
