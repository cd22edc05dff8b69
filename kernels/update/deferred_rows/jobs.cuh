// A list of the rows that a launch takes, and the replay of their steps in registers.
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

SPARSESMITH_DEVICE bool is_listed(const deferred::Job job) {
  return job.steps != 0 || job.is_read != 0;
}

/// The whole warp calls it, with a job for each lane.
SPARSESMITH_DEVICE void list_job(const DeferredArgs& args, const deferred::Job job) {
  const unsigned lane = threadIdx.x % 32;
#pragma unroll
  for (int is_long = 0; is_long < 2; ++is_long) {
    const bool is_own = is_listed(job) && (job.steps > 16) == is_long;
    const unsigned taken = __ballot_sync(whole_warp, is_own);
    unsigned start = lane == 0 && taken != 0
                         ? atomicAdd(&job_count(args, is_long), static_cast<unsigned>(__popc(taken)))
                         : 0;
    start = __shfl_sync(whole_warp, start, 0);
    if (is_own) listed_job(args, is_long, start + __popc(taken & ((1U << lane) - 1))) = job;
  }
  for (int t = 0; t < args.table_count; ++t) {
    const unsigned visits = __popc(__ballot_sync(whole_warp, job.steps != 0 && job.table == t));
    if (lane == 0 && visits != 0) atomicAdd(&elements<HistoryHeader>(args.tables[t].header)->visits, visits);
  }
}

/// Takes one vector of a row through its job's steps, and gives its weights.
template <class P, int Rule>
SPARSESMITH_DEVICE Floats<P::vector> replay_vector(const DeferredArgs& args, const deferred::Job job,
                                                   int vector) {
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
  const bool has_moment = Rule != rule::sgd || table->tensor.moment.data != nullptr;
  Vector weight = in(table->tensor.weight), moments[2] = {}, variance{}, slow{}, gradient{};
  if (has_moment) moments[0] = in(table->tensor.moment);
  if (Rule == rule::ranger) moments[1] = in(table->tensor.other_moment);
  if (Rule != rule::sgd) variance = in(table->tensor.variance);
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
        weight.at[i] = rule::moved<Rule>(c, weight.at[i], rule::clipped(c, given.at[i]), moment.at[i],
                                         other.at[i], variance.at[i]);
      }
    };
    if (Rule == rule::ranger && c.swaps_moments != 0) {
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
  if (Rule != rule::sgd) write(table->tensor.variance, variance);
  if ((changed & slow_weight) != 0) write(table->tensor.slow_weight, slow);
  if (const float clip = history[now % history_steps].clip; job.has_gradient != 0 && clip != 1) {
#pragma unroll
    for (float& value : gradient.at)
      value = table->tensor.touched_rows.data != nullptr && value == 0 ? value : value * clip;
    write(table->tensor.gradient, gradient);
  }
  return weight;
}

/// The grid calls `visit(job, vector)` for the listed jobs. Most rows start inside a 128-byte line, so a
/// row's places are shifted until neighbouring lanes share one.
template <class P, class Visit>
SPARSESMITH_DEVICE void for_each_job_vector(const DeferredArgs& args, Visit visit) {
  constexpr int vectors = P::width / P::vector, in_line = 32 / P::vector;
  constexpr unsigned places =
      vectors % in_line == 0 ? vectors : (groups_of(vectors - 1, in_line) + 1) * in_line;
  const unsigned long_jobs = job_count(args, true), jobs = long_jobs + job_count(args, false),
                 thread = blockIdx.x * P::threads + threadIdx.x, stride = gridDim.x * P::threads;
  if (thread < args.table_count) deferred::close_step(args.tables[thread]);
  const auto job_at = [&](unsigned number) {
    const bool is_long = number < long_jobs;
    return number < jobs ? listed_job(args, is_long, is_long ? number : number - long_jobs) : deferred::Job{};
  };
  unsigned number = thread / places, place = thread % places;
  for (deferred::Job next = job_at(number); is_listed(next);) {
    const deferred::Job job = next;
    const int vector = static_cast<int>(place - static_cast<unsigned>(job.row) * vectors % in_line);
    place += stride;
    number += place / places;
    place %= places;
    next = job_at(number);
    if (vector >= 0 && vector < vectors) visit(job, vector);
  }
}

}  // namespace sparsesmith
