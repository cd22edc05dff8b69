// Deferred rows as three kernels: select the rows, list a job for each, and stream those through the
// registers.
#pragma once

#include "kernels/update/deferred_rows/jobs.cuh"

namespace sparsesmith {

/// A warp marks the rows that P::index_rows index rows name, with the loads of all of them in flight.
template <class P>
SPARSESMITH_DEVICE void want_index_rows(const ArgsOf<P>& args, long long first_row) {
  const unsigned lane = threadIdx.x % 32;
  unsigned open_rows = (1U << smaller<long long>(P::index_rows, 2LL * args.positions - first_row)) - 1;
  for (int slot = static_cast<int>(lane); open_rows != 0; slot += 32) {
    long long indices[P::index_rows];
    bool is_behind[P::index_rows];
#pragma unroll
    for (int i = 0; i < P::index_rows; ++i)
      indices[i] = (open_rows >> i & 1) != 0 ? deferred::index_at(args, first_row + i, slot) : -1;
#pragma unroll
    for (int i = 0; i < P::index_rows; ++i) {
      const unsigned negatives = __ballot_sync(whole_warp, indices[i] < 0);
      is_behind[i] = (negatives & ((1U << lane) - 1)) == 0 && deferred::is_behind(args, indices[i]);
      if (negatives != 0) open_rows &= ~(1U << i);
    }
#pragma unroll
    for (int i = 0; i < P::index_rows; ++i) {
      if (is_behind[i]) deferred::want(args, static_cast<int>(indices[i]));
    }
  }
}

/// Empties the list. It then opens a new step, or marks the rows that a batch names and that are behind.
template <class P>
SPARSESMITH_DEVICE void select_rows(const ArgsOf<P>& args) {
  const unsigned thread = blockIdx.x * P::threads + threadIdx.x;
  if (thread < 2) job_count(args, thread == 0) = 0;
  if (deferred::opens_step(args) && thread < args.table_count && args.tables[thread].is_deferred())
    deferred::open_step(args, args.tables[thread], P::rule);
  if (args.task != deferred::catch_up_batch) return;
  for (long long row = thread / 32 * P::index_rows; row < 2LL * args.positions;
       row += gridDim.x * (P::threads / 32 * P::index_rows))
    want_index_rows<P>(args, row);
}

/// The whole warp calls it, with a row for each lane. Gives whether this lane's row needs a scan and has a
/// gradient.
template <class P>
SPARSESMITH_DEVICE bool scan_gradients(const ArgsOf<P>& args, int own_row) {
  constexpr int vectors = P::width / P::vector;
  const int lane = static_cast<int>(threadIdx.x % 32);
  const bool needs_scan = own_row < args.rows && deferred::needs_scan(args.tables[args.owner_of(own_row)]);
  bool is_nonzero = false;
  for (unsigned rest = __ballot_sync(whole_warp, needs_scan); rest != 0; rest &= rest - 1) {
    const int row = own_row - lane + __ffs(static_cast<int>(rest)) - 1;
    const DeferredTable& table = args.tables[args.owner_of(row)];
    const float* gradient =
        elements<const float>(table.tensor.gradient) + 1LL * (row - table.first_row) * P::width;
    bool found = false;
#pragma unroll 9
    for (int i = lane; i < vectors; i += 32) {
      const Floats<P::vector> values = load<P::vector, false>(gradient + i * P::vector);
#pragma unroll
      for (const float value : values.at) found |= value != 0;
    }
    is_nonzero |= __any_sync(whole_warp, found) && row == own_row;
  }
  return is_nonzero;
}

/// A thread takes a row.
template <class P>
SPARSESMITH_DEVICE void list_jobs(const ArgsOf<P>& args) {
  const int row = static_cast<int>(blockIdx.x * P::threads + threadIdx.x);
  const bool is_nonzero = scan_gradients<P>(args, row);
  list_job(args, row < args.rows ? deferred::claim(args, row, deferred::is_wanted(args, row), is_nonzero)
                                 : deferred::Job{});
}

template <class P>
SPARSESMITH_DEVICE void replay_rows(const ArgsOf<P>& args) {
  for_each_job_vector<P>(
      args, [&](deferred::Job job, int vector) { replay_vector<P, P::rule>(args, job, vector); });
}

}  // namespace sparsesmith
