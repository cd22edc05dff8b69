// The design that NNUE trainers have long used, kept as the yardstick.
//
// One block for each row. The thread count divides the width, and each thread owns consecutive columns,
// which it keeps in shared memory. Backward makes a scalar atomic add for each nonzero gradient.
#pragma once

#include "kernels/nnue/indices/indices.cuh"
#include "kernels/nnue/tables/parts.cuh"
#include "kernels/nnue/tables/table.cuh"

namespace sparsesmith {

template <class P, class Visit>
SPARSESMITH_DEVICE void walk_row(const ArgsOf<P>& args, int row, Visit visit) {
  const Index<P>* indices = index_row<P>(args, row);
  const float* values = value_row<P>(args, row);
  for (int k = 0; k < args.slots; ++k) {
    const Index<P> feature = indices[k];
    if (!is_table_row<P>(feature)) {
      if (feature >= 0) report(args, row_fault, feature, P::inputs);
      return;
    }
    visit(static_cast<unsigned>(feature), P::has_values ? values[k] : 1.0F);
  }
}

template <class P, class Epilogue>
SPARSESMITH_DEVICE void classic_forward(const ArgsOf<P>& args) {
  constexpr int owned = P::width / P::threads, unrolled = smaller(owned, 16);
  const int row = static_cast<int>(blockIdx.x);
  const int first = static_cast<int>(threadIdx.x) * owned;
  float* sums = static_cast<float*>(shared_memory()) + first;
  for (int i = 0; i < owned; ++i) sums[i] = Table<P>::template bias<1>(args, first + i).at[0];
  walk_row<P>(args, row, [&](unsigned feature, float value) {
    const char* weights = Table<P>::column(args, first) + Table<P>::offset(args, feature);
#pragma unroll unrolled
    for (int i = 0; i < owned; ++i) {
      const int bucket = first + i - Table<P>::l1;
      sums[i] += value * (Table<P>::packed && bucket >= 0 ? Table<P>::psqt(args, feature, bucket)
                                                          : element::read(P::dtype, weights, i));
    }
  });
  for (int i = 0; i < owned; ++i) Epilogue::write(args, row, first + i, Floats<1>{sums[i]});
}

template <class P, class Prologue>
SPARSESMITH_DEVICE void classic_backward(const ArgsOf<P>& args) {
  constexpr int owned = P::width / P::threads, unrolled = smaller(owned, 16);
  const int row = static_cast<int>(blockIdx.x);
  const int first = static_cast<int>(threadIdx.x) * owned;
  float* gradients = static_cast<float*>(shared_memory()) + first;
  for (int i = 0; i < owned; ++i) gradients[i] = Prologue::template read<1>(args, row, first + i).at[0];
  const auto add_to = [&](float* target, float value) {
#pragma unroll unrolled
    for (int i = 0; i < owned; ++i) {
      if (gradients[i] != 0) atomicAdd(target + first + i, value * gradients[i]);
    }
  };
  if (P::has_bias) add_to(elements<float>(args.grad_bias), 1.0F);
  walk_row<P>(args, row, [&](unsigned feature, float value) {
    add_to(reinterpret_cast<float*>(weight_gradient<P>(args, feature, 0)), value);
  });
}

}  // namespace sparsesmith
