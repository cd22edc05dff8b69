#include <algorithm>

#include "kernels/common/planning.hpp"
#include "kernels/sparse_linear/cpu_slices/loops.h"

namespace sparsesmith {
namespace {

constexpr int rows_per_task = 256;

struct Pass {
  Problem problem;
  Ends ends;
  int slice;

  cpu_slices::Shape shape() const { return {problem.inputs, problem.max_active, problem.views()}; }
  Segment columns(std::int64_t number) const {
    const auto column = static_cast<int>(number) * slice;
    return {0, column, std::min(slice, static_cast<int>(problem.width) - column)};
  }
};

template <int Vector, class Index>
void forward_task(const Pass& pass, const Args& args, std::int64_t task) {
  const std::int64_t parts = ceil_div(args.rows, rows_per_task);
  const int first_row = static_cast<int>(task % parts) * rows_per_task;
  Segment at = pass.columns(task / parts);
  float sums[cpu_slices::widest_slice];
  for (at.row = first_row; at.row < std::min(args.rows, first_row + rows_per_task); ++at.row) {
    cpu_slices::gather<Vector>(args, cpu_slices::Row<Index>(pass.shape(), args, at.row), at.column, at.count,
                               sums);
    pass.ends.write_on_host(pass.problem, args, at, sums);
  }
}

template <int Vector, class Index>
void backward_task(const Pass& pass, const Args& args, std::int64_t task) {
  Segment at = pass.columns(task);
  const auto table_row = [&](std::int64_t feature) {
    return args.row(slot::grad_weight, static_cast<unsigned>(feature)) + at.column;
  };
  for (std::int64_t feature = 0; feature < pass.problem.inputs && args.accumulate == 0; ++feature) {
    std::fill_n(table_row(feature), at.count, 0.0F);
  }
  float gradient[cpu_slices::widest_slice];
  float bias[cpu_slices::widest_slice] = {};
  for (; at.row < args.rows; ++at.row) {
    pass.ends.read_on_host(pass.problem, args, at, gradient);
    cpu_slices::add_scaled<Vector>(bias, gradient, 1, at.count);
    const cpu_slices::Row<Index> row(pass.shape(), args, at.row);
    for (int k = 0; k < row.count; ++k) {
      cpu_slices::add_scaled<Vector>(table_row(row.features[k]), gradient, row.value(k), at.count);
    }
  }
  if (!pass.problem.bias) return;
  float* grad_bias = args.get<float>(slot::grad_bias) + at.column;
  for (int i = 0; i < at.count; ++i) grad_bias[i] = bias[i] + (args.accumulate != 0 ? grad_bias[i] : 0);
}

using Task = void (*)(const Pass&, const Args&, std::int64_t);

template <int Vector = 4>
Task task_for(const Problem& problem, int vector) {
  if constexpr (Vector < 32) {
    if (vector > Vector) return task_for<Vector * 2>(problem, vector);
  }
  const bool wide = problem.index_type == IndexType::int64;
  if (problem.direction == Direction::forward) {
    return wide ? forward_task<Vector, std::int64_t> : forward_task<Vector, std::int32_t>;
  }
  return wide ? backward_task<Vector, std::int64_t> : backward_task<Vector, std::int32_t>;
}

class CpuSlices final : public Family {
 public:
  std::string_view name() const override { return "cpu_slices"; }
  bool supports(const Target& target) const override { return target.device.kind == DeviceKind::cpu; }
  int priority(const Target&) const override { return 10; }

  Space space(const Target& target) const override {
    std::vector<int> threads = powers_of_two(1, target.device.processors);
    if (threads.back() < target.device.processors) threads.push_back(target.device.processors);
    Space space;
    space.numbers("threads", threads)
        .numbers("slice", powers_of_two(16, std::min(cpu_slices::widest_slice,
                                                     covering_power_of_two(target.problem.width))))
        .numbers("vector", {4, 8, 16, 32}, Level::fine);
    space.restriction = [](const Config& config) {
      return config.number("vector") <= config.number("slice");
    };
    return space;
  }

  Config guess(const Target& target) const override {
    const std::int64_t share = target.problem.width / target.device.processors;
    return Config(std::string(name()))
        .set("threads", target.device.processors)
        .set("slice", target.problem.direction == Direction::forward
                          ? 256
                          : static_cast<int>(std::clamp<std::int64_t>(share, 16, 128)))
        .set("vector", 16);
  }

  Plan plan(const Target& target, const Config& config) const override {
    const Problem& problem = target.problem;
    const Pass pass{problem, ends_of(problem), config.number("slice")};
    const std::int64_t slices = ceil_div(problem.width, pass.slice);
    const bool forward = problem.direction == Direction::forward;
    Step step{make_kernel(problem, "cpu_slices", "kernels/sparse_linear/cpu_slices/loops.h",
                          config.number("threads"), numbers_of(config, {"slice", "vector"})),
              forward ? Extent{0, slices, rows_per_task} : Extent{slices}};
    step.host = [pass, task = task_for(problem, config.number("vector"))](
                    const Args& args, std::int64_t block) { task(pass, args, block); };
    Plan plan;
    plan.steps.push_back(step);
    if (forward && pass.ends.finish_on_host != nullptr) {
      step.blocks = {0, 1, rows_per_task};
      step.host = [pass](const Args& args, std::int64_t block) {
        const int first_row = static_cast<int>(block) * rows_per_task;
        pass.ends.finish_on_host(pass.problem, args, first_row,
                                 std::min(args.rows, first_row + rows_per_task));
      };
      plan.steps.push_back(step);
      plan.borrowed_state = pass.ends.borrowed_state;
    }
    return plan;
  }
};

}  // namespace

const Family& cpu_slices_family() {
  static const CpuSlices family;
  return family;
}

}  // namespace sparsesmith
