// A block takes P::rows neighbouring rows, and streams those that have steps to take through its registers.
// It owns their places in the history, so no list of jobs passes from one kernel to the next.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/update/deferred_rows/history.h"

namespace sparsesmith {

/// Opens a new step, or marks the rows that a batch names and that are behind. A warp takes an index row.
template <class P>
SPARSESMITH_DEVICE void select_rows(const ArgsOf<P>& args) {
  const unsigned thread = blockIdx.x * P::threads + threadIdx.x, lane = threadIdx.x % 32;
  if (args.task == deferred::take_step && thread < args.table_count && args.tables[thread].is_deferred())
    deferred::open_step(args, args.tables[thread], P::rule);
  if (args.task != deferred::catch_up_batch) return;
  for (long long row = thread / 32; row < 2LL * args.positions; row += gridDim.x * (P::threads / 32)) {
    unsigned ends = 0;
    for (int slot = static_cast<int>(lane); ends == 0; slot += 64) {
      const long long indices[] = {deferred::index_at(args, row, slot),
                                   deferred::index_at(args, row, slot + 32)};
#pragma unroll
      for (const long long index : indices) {
        const unsigned negatives = __ballot_sync(whole_warp, index < 0);
        if (ends == 0 && (negatives & ((1U << lane) - 1)) == 0) deferred::want(args, index);
        ends |= negatives;
      }
    }
  }
}

/// Takes one vector of a row through its job's steps.
template <class P>
SPARSESMITH_DEVICE void replay_vector(const DeferredTable& table, const deferred::Job& job, long long at) {
  using Vector = Floats<P::vector>;
  const UpdatedTensor& tensor = table.tensor;
  const auto in = [&](const Tensor& array) -> Vector& {
    return *reinterpret_cast<Vector*>(elements<float>(array) + at);
  };
  const auto write = [&](const Tensor& array, const Vector& values) {
    if constexpr (P::streams) {
      store_streaming(&in(array), values);
    } else {
      in(array) = values;
    }
  };
  const bool has_moment = P::rule != rule::sgd || tensor.moment.data != nullptr;
  Vector weight = in(tensor.weight), moments[2] = {}, variance{}, slow{}, gradient{};
  if (has_moment) moments[0] = in(tensor.moment);
  if (P::rule == rule::ranger) moments[1] = in(tensor.other_moment);
  if (P::rule != rule::sgd) variance = in(tensor.variance);
  if (job.has_gradient != 0) gradient = in(tensor.gradient);
  const unsigned now = table.clock();
  const rule::Coefficients& last = deferred::coefficients_of(table, now);
  if (job.steps > 1 ? tensor.slow_weight.data != nullptr : last.merges != 0) slow = in(tensor.slow_weight);

  bool has_merged = false, has_moved[2] = {};
#pragma unroll 1
  for (unsigned left = job.steps; left > 0; --left) {
    const rule::Coefficients c = deferred::coefficients_of(table, now + 1 - left);
    const auto step = [&](Vector& moment, const Vector& other) {
#pragma unroll
      for (int i = 0; i < P::vector; ++i) {
        if (!has_moment) moment.at[i] = 0;
        weight.at[i] = rule::moved<P::rule>(c, weight.at[i], rule::clipped(c, left == 1 ? gradient.at[i] : 0),
                                            moment.at[i], other.at[i], variance.at[i]);
      }
    };
    if (P::rule == rule::ranger && c.swaps_moments != 0) {
      step(moments[1], moments[0]);
      has_moved[1] = true;
    } else {
      step(moments[0], moments[1]);
      has_moved[0] = has_moment;
    }
#pragma unroll
    for (int i = 0; i < P::vector; ++i) {
      if (c.merges != 0) weight.at[i] = slow.at[i] = rule::merged(c, weight.at[i], slow.at[i]);
      weight.at[i] = rule::clamped(c, weight.at[i]);
    }
    has_merged |= c.merges != 0;
  }

  write(tensor.weight, weight);
  if (has_moved[0]) write(tensor.moment, moments[0]);
  if (has_moved[1]) write(tensor.other_moment, moments[1]);
  if (P::rule != rule::sgd) write(tensor.variance, variance);
  if (has_merged) write(tensor.slow_weight, slow);
  if (const float clip = last.clip; job.has_gradient != 0 && clip != 1) {
#pragma unroll
    for (float& value : gradient.at)
      value = tensor.touched_rows.data != nullptr && value == 0 ? value : value * clip;
    write(tensor.gradient, gradient);
  }
}

/// Sets `is_nonzero` for each of the block's rows that needs a scan and has a gradient.
template <class P>
SPARSESMITH_DEVICE void scan_gradients(const ArgsOf<P>& args, int first_row, int* is_nonzero) {
  constexpr int vectors = P::width / P::vector;
  if (threadIdx.x < P::rows) is_nonzero[threadIdx.x] = 0;
  __syncthreads();
  const int rows = smaller(P::rows, args.rows - first_row);
  for (int own = static_cast<int>(threadIdx.x / 32); own < rows; own += P::threads / 32) {
    const DeferredTable& table = args.tables[args.owner_of(first_row + own)];
    if (!deferred::needs_scan(args, table)) continue;
    const auto* gradient = elements<const Floats<P::vector>>(table.tensor.gradient) +
                           1LL * (first_row + own - table.first_row) * vectors;
    bool found = false;
#pragma unroll 4
    for (int i = static_cast<int>(threadIdx.x % 32); i < vectors; i += 32) {
      const Floats<P::vector> values = gradient[i];
#pragma unroll
      for (const float value : values.at) found |= value != 0;
    }
    if (__any_sync(whole_warp, found) && threadIdx.x % 32 == 0) is_nonzero[own] = 1;
  }
  __syncthreads();
}

/// Shared memory has the block's jobs, their count, and the results of a scan.
template <class P>
SPARSESMITH_DEVICE void replay_rows(const ArgsOf<P>& args) {
  auto* jobs = static_cast<deferred::Job*>(shared_memory());
  int *job_count = reinterpret_cast<int*>(jobs + P::rows), *is_nonzero = job_count + 1;
  const int first_row = static_cast<int>(blockIdx.x) * P::rows, thread = static_cast<int>(threadIdx.x);
  bool scans = false;
  for (int t = 0; t < args.table_count; ++t) scans |= deferred::needs_scan(args, args.tables[t]);
  if (scans) scan_gradients<P>(args, first_row, is_nonzero);
  if (thread < 32) {
    deferred::Job job{};
    if (thread < P::rows && first_row + thread < args.rows)
      job = deferred::claim(args, first_row + thread, scans && is_nonzero[thread] != 0);
    const unsigned taken = __ballot_sync(whole_warp, job.steps != 0);
    if (job.steps != 0) jobs[__popc(taken & ((1U << thread) - 1))] = job;
    if (thread == 0) *job_count = __popc(taken);
    for (int t = 0; t < args.table_count; ++t) {
      const unsigned visits = __popc(__ballot_sync(whole_warp, job.steps != 0 && job.table == t));
      if (thread == 0 && visits != 0)
        atomicAdd(&elements<HistoryHeader>(args.tables[t].header)->visits, visits);
    }
  }
  __syncthreads();

  // Most rows start inside a 128-byte line. A row's places are shifted so that neighbouring lanes share one.
  constexpr int vectors = P::width / P::vector, in_line = 32 / P::vector;
  constexpr int places = vectors % in_line == 0 ? vectors : (groups_of(vectors - 1, in_line) + 1) * in_line;
  for (int place = thread; place < *job_count * places; place += P::threads) {
    const deferred::Job job = jobs[place / places];
    const long long start = 1LL * job.row * vectors;
    const int vector = place % places - static_cast<int>(start % in_line);
    if (vector >= 0 && vector < vectors)
      replay_vector<P>(args.tables[job.table], job, (start + vector) * P::vector);
  }
}

}  // namespace sparsesmith
