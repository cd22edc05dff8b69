#include <algorithm>

#include "kernels/nnue/composed_transformer/operation.hpp"
#include "kernels/nnue/families/cpu_slices/loops.h"
#include "kernels/nnue/planning/planning.hpp"
#include "kernels/nnue/tables/packed_table.h"
#include "kernels/update/deferred_rows/host.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t rows_per_task = 256;

/// Whole float32 rows, PSQT columns included, as in a caller's table.
PackedLayout host_layout(const LayerProblem& problem) {
  const auto width = static_cast<int>(problem.width);
  return {static_cast<int>(problem.inputs), width, 0, element::float32, width, 0};
}

template <class T>
T* packed_at(const LayerArgs& args, long long offset) {
  return reinterpret_cast<T*>(elements<char>(args.staged) + offset);
}

template <class Index>
void mark_rows(const LayerProblem& problem, const LayerArgs& args, bool* marks) {
  std::fill_n(marks, problem.inputs, false);
  for (int r = 0; r < args.rows; ++r) {
    const cpu_slices::Row<Index> row({problem.inputs, problem.max_active, problem.views()}, args, r);
    for (int k = 0; k < row.count; ++k) marks[row.features[k]] = true;
  }
}

void begin_packing(const LayerProblem& problem, const ComposedTransformerArgs& args) {
  flag_on_host(problem, args, packed_at<bool>(args, host_layout(problem).flags_start()));
  for (std::int64_t i = 0; problem.bias && i < problem.width; ++i) {
    packed_at<float>(args, PackedLayout::bias_start)[i] =
        i < problem.width - problem.psqt ? rounded(elements<float>(args.bias)[i], args.bias_scale) : 0;
  }
}

void pack_rows(const LayerProblem& problem, const ComposedTransformerArgs& args, std::int64_t task) {
  const PackedLayout layout = host_layout(problem);
  const std::int64_t width = problem.width, l1 = width - problem.psqt;
  std::int64_t first = 0;
  for (int table = 0; table < problem.tables(); ++table) {
    const auto [rows, virtual_rows] = problem.parts.at(static_cast<std::size_t>(table));
    const std::int64_t end = std::min(first + rows, (task + 1) * rows_per_task);
    for (std::int64_t feature = std::max(first, task * rows_per_task); feature < end; ++feature) {
      const bool is_read = packed_at<bool>(args, layout.flags_start())[feature];
      if (args.deferred.table_count > 0)
        replay_on_host(args.deferred, width, static_cast<int>(feature), is_read);
      if (!is_read) continue;
      float* packed = packed_at<float>(args, layout.plane_start(0)) + feature * width;
      std::copy_n(elements<float>(args.weight_of(table)) + (feature - first) * width, width, packed);
      if (virtual_rows > 0) {
        const float* shared =
            elements<float>(args.virtual_weights[table]) + (feature - first) % virtual_rows * width;
        cpu_slices::add_scaled<4>(packed, shared, 1, static_cast<int>(width));
      }
      for (std::int64_t i = 0; i < width; ++i)
        packed[i] = rounded(packed[i], i < l1 ? args.weight_scale : args.psqt_scale);
    }
    first += rows;
  }
}

}  // namespace

void flag_on_host(const LayerProblem& problem, const Args& args, bool* flags) {
  (problem.index_type == IndexType::int64
       ? mark_rows<std::int64_t>
       : mark_rows<std::int32_t>)(problem, args_as<LayerArgs>(args), flags);
}

void pack_on_host(const LayerProblem& problem, Plan& plan) {
  const Kernel kernel = layer_kernel(problem, "pack_on_host", "kernels/nnue/tables/packed_table.h", 1);
  plan.reserve_staging(ARGS_FIELD(LayerArgs, staged), {host_layout(problem).bytes()});
  plan.steps.insert(
      plan.steps.begin(),
      {{.kernel = kernel,
        .blocks = {1},
        .host = [=](const Args& args,
                    std::int64_t) { begin_packing(problem, args_as<ComposedTransformerArgs>(args)); }},
       {.kernel = kernel,
        .blocks = {ceil_div(problem.inputs, rows_per_task)},
        .host = [=](const Args& args,
                    std::int64_t task) { pack_rows(problem, args_as<ComposedTransformerArgs>(args), task); }},
       {.kernel = kernel, .blocks = {1}, .host = [](const Args& args, std::int64_t) {
          close_steps_on_host(args_as<ComposedTransformerArgs>(args).deferred);
        }}});
}

LayerArgs packed_on_host(const LayerProblem& problem, const LayerArgs& given) {
  LayerArgs args = given;
  const PackedLayout layout = host_layout(problem);
  args.weight.data = packed_at<float>(args, layout.plane_start(0));
  args.weight.pitch = layout.pitch();
  if (problem.bias) args.bias.data = packed_at<float>(args, PackedLayout::bias_start);
  return args;
}

void fold_on_host(const LayerProblem& problem, const ComposedTransformerArgs& args, std::int64_t block,
                  std::int64_t floats_per_block) {
  if (block == 0 && problem.bias)
    std::fill_n(elements<float>(args.grad_bias) + problem.width - problem.psqt, problem.psqt, 0.0F);
  if (block == 0 && args.gradient_squares.data != nullptr)
    std::fill_n(elements<float>(args.gradient_squares), problem.tables(), -1.0F);
  std::int64_t start = block * floats_per_block;
  for (int table = 0; table < problem.tables(); ++table) {
    const auto [rows, virtual_rows] = problem.parts.at(static_cast<std::size_t>(table));
    const std::int64_t period = virtual_rows * problem.width, floats = rows * problem.width;
    const std::int64_t first = std::max<std::int64_t>(start, 0),
                       count = std::min(start + floats_per_block, period) - first;
    start -= period;
    if (count <= 0) continue;
    float* sums = elements<float>(args.grad_virtual_weights[table]) + first;
    std::fill_n(sums, count, 0.0F);
    for (std::int64_t at = first; at < floats; at += period) {
      cpu_slices::add_scaled<4>(sums, elements<float>(args.grad_weight_of(table)) + at, 1,
                                static_cast<int>(std::min(count, floats - at)));
    }
  }
}

}  // namespace sparsesmith
