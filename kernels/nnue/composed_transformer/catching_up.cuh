// Packing for tables with deferred rows. A row is packed from the registers in which it has caught up, so one
// pass over the tables serves a postponed step, the catch-up and the packing.
#pragma once

#include "kernels/nnue/composed_transformer/packing.cuh"
#include "kernels/update/deferred_rows/jobs.cuh"

namespace sparsesmith {

/// A thread takes a row. A marked one gets a job even if it is up to date.
template <class P>
SPARSESMITH_DEVICE void list_marked_rows(const ArgsOf<P>& args) {
  const unsigned feature = blockIdx.x * P::threads + threadIdx.x;
  if constexpr (P::table_type == element::int16) check_for_bytes<P>(args);
  deferred::Job job{};
  if (feature < P::inputs) {
    const bool is_read = is_marked(touched_bits(args), feature);
    job = deferred::claim(args.deferred, static_cast<int>(feature), is_read, false);
    job.is_read = is_read;
    inexact_rows<P>(args)[feature] = false;
  }
  list_job(args.deferred, job);
}

/// The rule is an argument, so that the layer's problem and its winner do not depend on the optimizer.
template <class P>
SPARSESMITH_DEVICE Floats<P::vector> replay_by_rule(const DeferredArgs& args, deferred::Job job, int vector) {
  if (args.rule == rule::ranger) return replay_vector<P, rule::ranger>(args, job, vector);
  if (args.rule == rule::adamw) return replay_vector<P, rule::adamw>(args, job, vector);
  return replay_vector<P, rule::sgd>(args, job, vector);
}

template <class P>
SPARSESMITH_DEVICE void replay_and_pack(const ArgsOf<P>& args) {
  constexpr int V = P::vector, l1 = Table<P>::l1;
  for_each_job_vector<P>(args.deferred, [&](deferred::Job job, int vector) {
    Floats<V> weights;
    if (job.steps != 0) weights = replay_by_rule<P>(args.deferred, job, vector);
    if (job.is_read == 0) return;
    const unsigned feature = args.deferred.tables[not_hoisted(job.table)].first_row + job.row;
    const int column = not_hoisted(vector) * V;
    const SourceRow<P> source(args, feature);
    if (job.steps == 0) weights = source.template real<V>(column);
    weights = source.with_virtual(weights, column);
    if (P::psqt > 0 && column >= l1) {
#pragma unroll
      for (int i = 0; i < V; ++i)
        packed_psqt<P>(args, feature)[column - l1 + i] = rounded(weights.at[i], args.psqt_scale);
    } else if (!pack_vector<P>(args, Table<P>::column(args, column) + Table<P>::offset(args, feature),
                               weights)) {
      inexact_rows<P>(args)[feature] = true;
      Table<P>::any_inexact(args) = Table<P>::needs_floats(args) = 1;
    }
  });
}

}  // namespace sparsesmith
