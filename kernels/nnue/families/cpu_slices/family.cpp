#include <algorithm>
#include <unordered_map>

#include "kernels/common/host_elements.h"
#include "kernels/nnue/composed_transformer/operation.hpp"
#include "kernels/nnue/families/cpu_slices/loops.h"
#include "kernels/nnue/forward/forward_plan.hpp"

namespace sparsesmith {
namespace {

constexpr int rows_per_task = 256;

struct Pass {
  LayerProblem problem;
  Stages stages;
  int slice;

  cpu_slices::Shape shape() const { return {problem.inputs, problem.max_active, problem.views()}; }
  ColumnRange columns(std::int64_t number) const {
    const auto column = static_cast<int>(number) * slice;
    return {0, column, std::min(slice, static_cast<int>(problem.width) - column)};
  }
};

/// Sums the rows of a 16-bit table, which it widens to float32 one row at a time.
template <class Index>
void gather_widening(const LayerProblem& problem, const LayerArgs& args, const cpu_slices::Row<Index>& row,
                     ColumnRange at, float* sums) {
  float terms[widest_range];
  const auto add = [&](const void* elements, float value) {
    read_elements(problem, elements, at.column, at.count, terms);
    cpu_slices::add_scaled<4>(sums, terms, value, at.count);
  };
  std::fill_n(sums, at.count, 0.0F);
  for (int k = 0; k < row.count; ++k)
    add(args.weight.row(static_cast<unsigned>(row.features[k])), row.value(k));
  if (problem.bias) add(args.bias.data, 1);
}

template <int Vector, class Index>
void forward_task(const Pass& pass, const LayerArgs& given, std::int64_t task) {
  const LayerArgs args =
      pass.stages.packed_on_host == nullptr ? given : pass.stages.packed_on_host(pass.problem, given);
  const std::int64_t parts = ceil_div(args.rows, rows_per_task);
  const int first_row = static_cast<int>(task % parts) * rows_per_task;
  ColumnRange at = pass.columns(task / parts);
  float sums[widest_range];
  for (at.row = first_row; at.row < std::min(args.rows, first_row + rows_per_task); ++at.row) {
    const cpu_slices::Row<Index> row(pass.shape(), args, at.row);
    if (pass.problem.dtype == DataType::float32) {
      cpu_slices::gather<Vector>(args, row, at.column, at.count, sums);
    } else {
      gather_widening(pass.problem, args, row, at, sums);
    }
    pass.stages.write_on_host(pass.problem, given, at, sums);
  }
}

/// One slice of the weight gradient, as floats: the caller's own, or for 16-bit types those of the rows in
/// use.
class GradientSlice {
 public:
  GradientSlice(const LayerProblem& problem, const LayerArgs& args, ColumnRange at)
      : problem_(problem), args_(args), at_(at) {
    for (std::int64_t feature = 0; feature < problem.inputs && args.accumulate == 0; ++feature)
      write_elements(problem, row_of(feature), at.column, at.count, [](int) { return 0.0F; });
  }

  float* sums(std::int64_t feature) {
    if (problem_.dtype == DataType::float32) return reinterpret_cast<float*>(row_of(feature)) + at_.column;
    const auto [found, is_new] = widened_.try_emplace(feature, static_cast<std::size_t>(at_.count));
    if (is_new) read_elements(problem_, row_of(feature), at_.column, at_.count, found->second.data());
    return found->second.data();
  }

  void write_back() const {
    for (const auto& row : widened_)
      write_elements(problem_, row_of(row.first), at_.column, at_.count,
                     [&](int i) { return row.second.data()[i]; });
  }

 private:
  char* row_of(std::int64_t feature) const {
    int table = 0;
    for (const TablePart* part = problem_.parts.data(); problem_.is_composed() && feature >= part->rows;
         ++part, ++table)
      feature -= part->rows;
    return grad_weight_field(table).in(args_).row(static_cast<unsigned>(feature));
  }

  const LayerProblem& problem_;
  const LayerArgs& args_;
  ColumnRange at_;
  std::unordered_map<std::int64_t, std::vector<float>> widened_;
};

template <int Vector, class Index>
void backward_task(const Pass& pass, const LayerArgs& args, std::int64_t task) {
  ColumnRange at = pass.columns(task);
  GradientSlice table(pass.problem, args, at);
  float gradient[widest_range];
  float bias[widest_range] = {};
  for (; at.row < args.rows; ++at.row) {
    pass.stages.read_on_host(pass.problem, args, at, gradient);
    cpu_slices::add_scaled<Vector>(bias, gradient, 1, at.count);
    const cpu_slices::Row<Index> row(pass.shape(), args, at.row);
    for (int k = 0; k < row.count; ++k)
      cpu_slices::add_scaled<Vector>(table.sums(row.features[k]), gradient, row.value(k), at.count);
  }
  table.write_back();
  if (!pass.problem.bias) return;
  if (args.accumulate != 0) {
    read_elements(pass.problem, args.grad_bias.data, at.column, at.count, gradient);
    cpu_slices::add_scaled<Vector>(bias, gradient, 1, at.count);
  }
  write_elements(pass.problem, args.grad_bias.data, at.column, at.count, [&](int i) { return bias[i]; });
}

using Task = void (*)(const Pass&, const LayerArgs&, std::int64_t);

template <int Vector = 4>
Task task_for(const LayerProblem& problem, int vector) {
  if constexpr (Vector < 32) {
    if (vector > Vector) return task_for<Vector * 2>(problem, vector);
  }
  const bool wide = problem.index_type == IndexType::int64;
  if (problem.direction == Direction::forward) {
    return wide ? forward_task<Vector, std::int64_t> : forward_task<Vector, std::int32_t>;
  }
  return wide ? backward_task<Vector, std::int64_t> : backward_task<Vector, std::int32_t>;
}

class CpuSlices : public LayerFamily {
 public:
  bool supports(const LayerTarget& target) const override { return target.device.kind == DeviceKind::cpu; }
  int priority(const LayerTarget&) const override { return 10; }

  Space space(const LayerTarget& target) const override {
    Space space;
    space.numbers("threads", host_thread_counts(target.device))
        .numbers("slice",
                 powers_of_two(16, std::min(widest_range, covering_power_of_two(target.problem.width))))
        .numbers("vector", {4, 8, 16, 32}, Level::fine);
    space.restriction = [](const Config& config) {
      return config.number("vector") <= config.number("slice");
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    const std::int64_t share = target.problem.width / target.device.processors;
    return Config(name())
        .set("threads", target.device.processors)
        .set("slice", target.problem.direction == Direction::forward
                          ? 256
                          : static_cast<int>(std::clamp<std::int64_t>(share, 16, 128)))
        .set("vector", 16);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const LayerProblem& problem = target.problem;
    const Pass pass{problem, stages_of(problem), config.number("slice")};
    const std::int64_t slices = ceil_div(problem.width, pass.slice);
    const bool forward = problem.direction == Direction::forward;
    Step step{layer_kernel(problem, "cpu_slices", "kernels/nnue/families/cpu_slices/loops.h",
                           config.number("threads"), numbers_of(config, {"slice", "vector"})),
              forward ? Extent{0, slices, rows_per_task} : Extent{slices}};
    step.host = [pass, task = task_for(problem, config.number("vector"))](
                    const Args& args, std::int64_t block) { task(pass, args_as<LayerArgs>(args), block); };
    Plan plan;
    plan.steps.push_back(step);
    if (forward && pass.stages.finish_on_host != nullptr) {
      step.blocks = {0, 1, rows_per_task};
      step.host = [pass](const Args& args, std::int64_t block) {
        const int first_row = static_cast<int>(block) * rows_per_task;
        pass.stages.finish_on_host(pass.problem, args, first_row,
                                   std::min(args.rows, first_row + rows_per_task));
      };
      plan.steps.push_back(step);
      plan.borrowed_state = pass.stages.borrowed_state;
    }
    if (forward) {
      plan = with_packing(target, config, {}, std::move(plan));
    } else {
      for (const auto* steps : {&pass.stages.flagging, &pass.stages.after_backward})
        plan.steps.insert(plan.steps.end(), steps->begin(), steps->end());
    }
    for (Step& each : plan.steps) each.kernel.threads = config.number("threads");
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(CpuSlices, cpu_slices)

}  // namespace sparsesmith
