// The CPU's loops. A task owns a slice of columns, so its part of the table stays in one core's cache
// and backward needs no atomics. `Vector` floats are summed at a time, in registers.
#pragma once

#include <cstdint>

#include "kernels/common/host_fault.h"
#include "kernels/nnue/layer/args.h"

namespace sparsesmith::cpu_slices {

struct Shape {
  std::int64_t inputs;
  std::int64_t max_active;
  int views;
};

/// The valid entries of one row.
template <class Index>
struct Row {
  const Index* features;
  const float* values = nullptr;
  int count = 0;

  Row(const Shape& shape, const LayerArgs& args, int row)
      : features(elements<Index>(row % shape.views == 0 ? args.indices : args.second_indices) +
                 row / shape.views * shape.max_active) {
    if (args.values.data != nullptr) values = elements<float>(args.values) + row * shape.max_active;
    while (count < shape.max_active && features[count] >= 0 && features[count] < shape.inputs) ++count;
    if (count < shape.max_active && features[count] >= 0)
      report_on_host(args, row_fault, features[count], shape.inputs);
  }

  float value(int k) const { return values == nullptr ? 1.0F : values[k]; }
};

template <int Vector, class Index>
void gather(const LayerArgs& args, const Row<Index>& row, int column, int count, float* sums) {
  const auto* bias = elements<float>(args.bias);
  int done = 0;
  for (; done + Vector <= count; done += Vector) {
    float sum[Vector] = {};
    for (int k = 0; k < row.count; ++k) {
      const float* weights =
          reinterpret_cast<const float*>(args.weight.row(static_cast<unsigned>(row.features[k]))) + column +
          done;
      const float value = row.value(k);
#pragma omp simd
      for (int i = 0; i < Vector; ++i) sum[i] += value * weights[i];
    }
    for (int i = 0; i < Vector; ++i)
      sums[done + i] = sum[i] + (bias == nullptr ? 0 : bias[column + done + i]);
  }
  if constexpr (Vector > 1) {
    if (done < count) gather<(Vector > 4 ? 4 : 1)>(args, row, column + done, count - done, sums + done);
  }
}

template <int Vector>
void add_scaled(float* target, const float* terms, float value, int count) {
  int done = 0;
  for (; done + Vector <= count; done += Vector) {
#pragma omp simd
    for (int i = 0; i < Vector; ++i) target[done + i] += value * terms[done + i];
  }
  for (; done < count; ++done) target[done] += value * terms[done];
}

}  // namespace sparsesmith::cpu_slices
