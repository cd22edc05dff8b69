// Which rows a launch takes, and through which steps. The host compiler and NVRTC both compile this file.
#pragma once

#include "kernels/update/deferred_rows/args.h"
#include "kernels/update/update/scalars.h"

namespace sparsesmith::deferred {

SPARSESMITH_SHARED rule::Coefficients& coefficients_of(const DeferredTable& table, unsigned step) {
  return elements<rule::Coefficients>(table.steps)[step % history_steps];
}

SPARSESMITH_SHARED bool opens_step(const DeferredArgs& args) {
  return args.task == take_step || args.task == postpone_step;
}

/// Counts a new step, and adds its coefficients to the table's history.
SPARSESMITH_SHARED void open_step(const DeferredArgs& args, const DeferredTable& table, int rule) {
  const UpdateKind kind{rule, args.max_grad_norm.data != nullptr, args.stable_decay != 0,
                        table.tensor.slow_weight.data != nullptr};
  const UpdateTotals totals =
      kind.clip || kind.stable_decay ? *elements<const UpdateTotals>(args.totals) : UpdateTotals{};
  coefficients_of(table, ++table.clock()) = advanced(args, table.tensor, totals, kind);
  table.is_open() = 1;
}

/// It follows every `claim` of a launch.
SPARSESMITH_SHARED void close_step(const DeferredTable& table) {
  if (table.is_deferred()) table.is_open() = 0;
}

/// Index row r is the white or the black view of position r / 2. A view that is absent has only padding.
SPARSESMITH_SHARED long long index_at(const DeferredArgs& args, long long row, int slot) {
  const Tensor& view = row % 2 == 0 ? args.white : args.black;
  if (view.data == nullptr || slot >= args.max_active) return -1;
  const char* indices = view.row(static_cast<unsigned>(row / 2));
  return args.index_bytes == 4 ? reinterpret_cast<const int*>(indices)[slot]
                               : reinterpret_cast<const long long*>(indices)[slot];
}

/// An index that is out of range is left for the layer to report.
SPARSESMITH_SHARED bool is_behind(const DeferredArgs& args, long long index) {
  if (index < 0 || index >= args.rows) return false;
  const DeferredTable& table = args.tables[args.owner_of(static_cast<int>(index))];
  return table.is_deferred() &&
         elements<const unsigned>(table.done)[index - table.first_row] != table.clock();
}

/// Notes that a batch reads this row, which is behind.
SPARSESMITH_SHARED void want(const DeferredArgs& args, int row) {
  const DeferredTable& table = args.tables[args.owner_of(row)];
  elements<unsigned>(table.wanted)[row - table.first_row] = table.clock();
}

/// Whether only the gradient itself can tell if a row of this table has one.
SPARSESMITH_SHARED bool needs_scan(const DeferredTable& table) {
  return table.is_deferred() && table.tensor.touched_rows.data == nullptr && table.is_open() != 0;
}

/// One row takes the last `steps` steps of its table's history. Only the last can have a gradient.
struct alignas(8) Job {
  int row;
  unsigned table : 8, has_gradient : 4, is_read : 4, steps : 16;
};

/// Whether `want` has noted this row since the last step.
SPARSESMITH_SHARED bool is_wanted(const DeferredArgs& args, int launch_row) {
  if (args.task != catch_up_batch) return args.task == catch_up_all;
  const DeferredTable& table = args.tables[args.owner_of(launch_row)];
  return table.is_deferred() &&
         elements<const unsigned>(table.wanted)[launch_row - table.first_row] == table.clock();
}

/// A row that stays as it is gets no steps. Any other counts as up to date from here on.
SPARSESMITH_SHARED Job claim(const DeferredArgs& args, int launch_row, bool wanted, bool scanned_nonzero) {
  const int owner = args.owner_of(launch_row);
  const DeferredTable& table = args.tables[owner];
  Job job{launch_row - table.first_row, static_cast<unsigned>(owner), 0, 0, 0};
  if (!table.is_deferred()) return job;
  const unsigned now = table.clock();
  unsigned& done = elements<unsigned>(table.done)[job.row];
  if (needs_scan(table)) {
    // A norm that is NaN turns even a gradient of zeros into NaNs.
    job.has_gradient = scanned_nonzero || !(coefficients_of(table, now).clip <= 1) ? 1 : 0;
  } else if (table.is_open() != 0) {
    job.has_gradient = elements<const char>(table.tensor.touched_rows)[job.row] != 0 ? 1 : 0;
  }
  const bool has_turn = table.is_open() != 0 && (now + static_cast<unsigned>(job.row)) % history_steps == 0;
  job.steps = wanted || has_turn || job.has_gradient != 0 ? now - done : 0;
  if (job.steps != 0) done = now;
  return job;
}

}  // namespace sparsesmith::deferred
