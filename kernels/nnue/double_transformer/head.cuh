// The head's own kernels. All of their sums have a fixed order.
#pragma once

#include "kernels/nnue/double_transformer/joined.cuh"

namespace sparsesmith {

/// A thread adds up the shares that P::slices slices of a gather have left for one position.
template <class P>
SPARSESMITH_DEVICE void add_head_shares(const ArgsOf<P>& args) {
  const int position = static_cast<int>(blockIdx.x * P::threads + threadIdx.x), positions = args.rows / 2;
  if (position >= positions) return;
  float sum = 0;
#pragma unroll 8
  for (int slice = 0; slice < P::slices; ++slice)
    sum += elements<const float>(args.head_partials)[1LL * slice * positions + position];
  HeadLayer<P>(args, position).write(position, sum);
}

/// Each chunk of P::chunk positions has a row for each bucket, with the weights' gradient and then the
/// bias's.
template <class P>
SPARSESMITH_DEVICE Floats<P::widest_vector>& head_partial(const ArgsOf<P>& args, int chunk, int bucket,
                                                          int column) {
  constexpr int V = P::widest_vector;
  return elements<Floats<V>>(
      args.head_partials)[(1LL * chunk * P::head + bucket) * (2 * l1_of<P> / V + 1) + column / V];
}

/// A warp takes a slice of the columns of one bucket's positions in one chunk.
template <class P>
SPARSESMITH_DEVICE void sum_head_chunks(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector, l1 = l1_of<P>, slices = groups_of(l1, 32 * V), together = 4;
  const int warp = static_cast<int>(blockIdx.x * (P::threads / 32) + threadIdx.x / 32),
            lane = static_cast<int>(threadIdx.x % 32);
  const int column = (warp % slices * 32 + lane) * V, bucket = warp / slices % P::head,
            chunk = warp / slices / P::head, end = smaller((chunk + 1) * P::chunk, args.rows / 2);
  if (chunk * P::chunk >= end) return;
  Floats<V> sums[2] = {};
  float bias = 0;
#pragma unroll 1
  for (int first = chunk * P::chunk; first < end; first += 32) {
    const int own = smaller(first + lane, end - 1);
    const HeadLayer<P> layer(args, own);
    const float upstream = *reinterpret_cast<const float*>(args.grad_out.row(own));
    const Sides sides(args, 2 * own);
    layer.check();
    const bool is_member = first + lane < end && layer.bucket() == bucket;
    bias += is_member ? upstream : 0;
    for (unsigned rest = __ballot_sync(whole_warp, is_member); rest != 0;) {
      int members[together];
      Floats<V> views[together][2];
#pragma unroll
      for (int u = 0; u < together; ++u, rest &= rest - 1) {
        members[u] = __ffs(static_cast<int>(rest)) - 1;
        const float* saved = transformer::saved_row(args, 2 * (first + larger(members[u], 0)), l1) + column;
#pragma unroll
        for (int view = 0; view < 2; ++view)
          views[u][view] = load_if<element::float32, V, false>(rest != 0 && column < l1, saved + view * l1);
      }
#pragma unroll
      for (int u = 0; u < together; ++u) {
        if (members[u] < 0) break;
        Sides theirs = sides;
        theirs.us = __shfl_sync(whole_warp, sides.us, members[u]);
        theirs.them = __shfl_sync(whole_warp, sides.them, members[u]);
        const float gradient = __shfl_sync(whole_warp, upstream, members[u]);
#pragma unroll
        for (int side = 0; side < 2; ++side)
          add_scaled(sums[side], activated<P>(args, theirs.mix(views[u][side], views[u][1 - side])),
                     gradient);
      }
    }
  }
  bias = sum_across_lanes<1, 32>(bias);
  if (column >= l1) return;
  head_partial<P>(args, chunk, bucket, column) = sums[0];
  head_partial<P>(args, chunk, bucket, l1 + column) = sums[1];
  if (column == 0) head_partial<P>(args, chunk, bucket, 2 * l1) = {{bias}};
}

/// A block adds up P::lanes vectors of one bucket's row over the chunks.
template <class P>
SPARSESMITH_DEVICE void write_head_gradient(const ArgsOf<P>& args) {
  constexpr int V = P::widest_vector, columns = 2 * l1_of<P>, across = groups_of(columns / V + 1, P::lanes);
  const int bucket = static_cast<int>(blockIdx.x / across),
            column = static_cast<int>(blockIdx.x % across * P::lanes + threadIdx.x % P::lanes) * V;
  const int chunks = column <= columns ? groups_of(args.rows / 2, P::chunk) : 0;
  Floats<V> sum{};
#pragma unroll 4
  for (int chunk = static_cast<int>(threadIdx.x / P::lanes); chunk < chunks; chunk += P::threads / P::lanes)
    add(sum, head_partial<P>(args, chunk, bucket, column));
  sum = sum_down_block<P, P::lanes>(sum, shared_memory());
  if (threadIdx.x >= P::lanes) return;
  if (column < columns) write_gradient<P>(args, element_at<P>(args.grad_head_weight, bucket, column), sum);
  if (column == columns && args.grad_head_bias.data != nullptr)
    write_gradient<P>(args, element_at<P>(args.grad_head_bias, 0, bucket), Floats<1>{sum.at[0]});
}

}  // namespace sparsesmith
