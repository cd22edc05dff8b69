#pragma once

#include "kernels/update/update/args.h"

namespace sparsesmith {

/// No row falls this many steps behind, because each step also takes every so-manyth row.
constexpr unsigned history_steps = 64;
constexpr int most_deferred_tables = 4;

/// A table's history starts with this. Its counts may wrap round.
struct HistoryHeader {
  unsigned clock;    ///< The steps that have been deferred so far.
  unsigned visits;   ///< How often any row has been read and written.
  unsigned is_open;  ///< Whether the rows with a gradient have yet to take the last step.
};

/// A launch's rows are those of its tables, end to end.
struct DeferredTable {
  UpdatedTensor tensor;  ///< A table without a weight is not deferred, and only takes up its rows.
  Tensor header;
  Tensor steps;   ///< It holds the coefficients of step t at t % history_steps.
  Tensor done;    ///< It holds the last step that each row has taken.
  Tensor wanted;  ///< It holds the clock at which a batch last found each row behind.
  int first_row;

  SPARSESMITH_SHARED bool is_deferred() const { return tensor.weight.data != nullptr; }
  SPARSESMITH_SHARED unsigned& clock() const { return elements<HistoryHeader>(header)->clock; }
  SPARSESMITH_SHARED unsigned& is_open() const { return elements<HistoryHeader>(header)->is_open; }
};

namespace deferred {

/// Every task but `postpone_step` also ends a step that is open.
enum Task : int {
  take_step,       ///< The rows that have a gradient take the steps that they have missed, and a new one.
  catch_up_batch,  ///< The rows that the indices name take the steps that they have missed.
  catch_up_all,
  postpone_step  ///< It opens a new step, and moves no row.
};

}  // namespace deferred

struct DeferredArgs : Args {
  Tensor groups, max_grad_norm, totals;
  Tensor white, black;  ///< Each has `positions` rows of `max_active` indices. `black` may be null.
  Scratch jobs, job_count;
  DeferredTable tables[most_deferred_tables];
  int table_count, task, rule, stable_decay;
  int positions, max_active, index_bytes;

  /// The position in `tables` of the one that has this row.
  SPARSESMITH_SHARED int owner_of(int row) const {
    int owner = 0;
    for (int t = 1; t < most_deferred_tables; ++t)
      owner += t < table_count && tables[t].first_row <= row ? 1 : 0;
    return owner;
  }
};

}  // namespace sparsesmith
