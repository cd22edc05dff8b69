// Deferred rows as three kernels: select the rows, list a job for each, and stream those through the
// registers.
#pragma once

#include "kernels/common/primitives.cuh"
#include "kernels/update/deferred_rows/history.h"

namespace sparsesmith {

/// Long jobs fill the list from its front and run first, so that none is left for the end of the grid. The
/// others fill it from its back.
SPARSESMITH_DEVICE unsigned& job_count(const DeferredArgs& args, bool of_long) {
  return elements<unsigned>(args.job_count)[of_long];
}

SPARSESMITH_DEVICE deferred::Job& listed_job(const DeferredArgs& args, bool is_long, unsigned number) {
  return elements<deferred::Job>(args.jobs)[is_long ? number : args.rows - 1 - number];
}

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
  if (args.task == deferred::take_step && thread < args.table_count && args.tables[thread].is_deferred())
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
  const bool needs_scan =
      own_row < args.rows && deferred::needs_scan(args, args.tables[args.owner_of(own_row)]);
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
  const unsigned lane = threadIdx.x % 32;
  const bool is_nonzero = scan_gradients<P>(args, row);
  const deferred::Job job = row < args.rows ? deferred::claim(args, row, is_nonzero) : deferred::Job{};
#pragma unroll
  for (int is_long = 0; is_long < 2; ++is_long) {
    const bool is_listed = job.steps != 0 && (job.steps > 16) == is_long;
    const unsigned taken = __ballot_sync(whole_warp, is_listed);
    unsigned start = lane == 0 && taken != 0
                         ? atomicAdd(&job_count(args, is_long), static_cast<unsigned>(__popc(taken)))
                         : 0;
    start = __shfl_sync(whole_warp, start, 0);
    if (is_listed) listed_job(args, is_long, start + __popc(taken & ((1U << lane) - 1))) = job;
  }
  for (int t = 0; t < args.table_count; ++t) {
    const unsigned visits = __popc(__ballot_sync(whole_warp, job.steps != 0 && job.table == t));
    if (lane == 0 && visits != 0) atomicAdd(&elements<HistoryHeader>(args.tables[t].header)->visits, visits);
  }
}

/// Takes one vector of a row through its job's steps.
template <class P>
SPARSESMITH_DEVICE void replay_vector(const ArgsOf<P>& args, const deferred::Job job, int vector) {
  using Vector = Floats<P::vector>;
  const DeferredTable* table = args.tables + job.table;
  const auto in = [&](const Tensor& array) -> Vector& {
    return elements<Vector>(array)[1LL * job.row * (P::width / P::vector) + vector];
  };
  const auto write = [&](const Tensor& array, const Vector& values) {
    if constexpr (P::streams) {
      store_streaming(&in(array), values);
    } else {
      in(array) = values;
    }
  };
  const bool has_moment = P::rule != rule::sgd || table->tensor.moment.data != nullptr;
  Vector weight = in(table->tensor.weight), moments[2] = {}, variance{}, slow{}, gradient{};
  if (has_moment) moments[0] = in(table->tensor.moment);
  if (P::rule == rule::ranger) moments[1] = in(table->tensor.other_moment);
  if (P::rule != rule::sgd) variance = in(table->tensor.variance);
  if (job.has_gradient != 0 && job.steps == 1) gradient = in(table->tensor.gradient);
  const unsigned now = table->clock();
  const rule::Coefficients* history = &deferred::coefficients_of(*table, 0);
  if (job.steps > 1 ? table->tensor.slow_weight.data != nullptr : history[now % history_steps].merges != 0)
    slow = in(table->tensor.slow_weight);

  enum : unsigned { first_moment = 1, second_moment = 2, slow_weight = 4 };
  unsigned changed = 0;
  const auto take_step = [&](unsigned step, const Vector& given) {
    const rule::Coefficients& c = history[step % history_steps];
    const auto move = [&](Vector& moment, const Vector& other) {
#pragma unroll
      for (int i = 0; i < P::vector; ++i) {
        if (!has_moment) moment.at[i] = 0;
        weight.at[i] = rule::moved<P::rule>(c, weight.at[i], rule::clipped(c, given.at[i]), moment.at[i],
                                            other.at[i], variance.at[i]);
      }
    };
    if (P::rule == rule::ranger && c.swaps_moments != 0) {
      move(moments[1], moments[0]);
      changed |= second_moment;
    } else {
      move(moments[0], moments[1]);
      changed |= first_moment;
    }
    if (c.merges != 0) {
#pragma unroll
      for (int i = 0; i < P::vector; ++i)
        weight.at[i] = slow.at[i] = rule::merged(c, weight.at[i], slow.at[i]);
      changed |= slow_weight;
    }
#pragma unroll
    for (float& value : weight.at) value = rule::clamped(c, value);
  };
  if (job.steps > 1) {
#pragma unroll 1
    for (unsigned step = now + 1 - job.steps; step != now; ++step) take_step(step, {});
    // The gradient is read late, since the loop has no registers to keep it in.
    gradient = job.has_gradient != 0 ? in(table->tensor.gradient) : Vector{};
  }
  take_step(now, gradient);

  // The addresses are worked out again, for the same reason.
  table = args.tables + not_hoisted(job.table);
  vector = not_hoisted(vector);
  write(table->tensor.weight, weight);
  if (has_moment && (changed & first_moment) != 0) write(table->tensor.moment, moments[0]);
  if ((changed & second_moment) != 0) write(table->tensor.other_moment, moments[1]);
  if (P::rule != rule::sgd) write(table->tensor.variance, variance);
  if ((changed & slow_weight) != 0) write(table->tensor.slow_weight, slow);
  if (const float clip = history[now % history_steps].clip; job.has_gradient != 0 && clip != 1) {
#pragma unroll
    for (float& value : gradient.at)
      value = table->tensor.touched_rows.data != nullptr && value == 0 ? value : value * clip;
    write(table->tensor.gradient, gradient);
  }
}

/// The grid loops over the jobs' vectors. Most rows start inside a 128-byte line, so a row's places are
/// shifted until neighbouring lanes share one.
template <class P>
SPARSESMITH_DEVICE void replay_rows(const ArgsOf<P>& args) {
  constexpr int vectors = P::width / P::vector, in_line = 32 / P::vector;
  constexpr unsigned places =
      vectors % in_line == 0 ? vectors : (groups_of(vectors - 1, in_line) + 1) * in_line;
  const unsigned long_jobs = job_count(args, true), jobs = long_jobs + job_count(args, false),
                 thread = blockIdx.x * P::threads + threadIdx.x, stride = gridDim.x * P::threads;
  const auto job_at = [&](unsigned number) {
    const bool is_long = number < long_jobs;
    return number < jobs ? listed_job(args, is_long, is_long ? number : number - long_jobs) : deferred::Job{};
  };
  unsigned number = thread / places, place = thread % places;
  for (deferred::Job next = job_at(number); next.steps != 0;) {
    const deferred::Job job = next;
    const int vector = static_cast<int>(place - static_cast<unsigned>(job.row) * vectors % in_line);
    place += stride;
    number += place / places;
    place %= places;
    next = job_at(number);
    if (vector >= 0 && vector < vectors) replay_vector<P>(args, job, vector);
  }
}

}  // namespace sparsesmith
