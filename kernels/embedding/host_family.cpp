#include "kernels/embedding/host_family.hpp"

namespace sparsesmith {

Space HostFamily::space(const LookupTarget& target) const {
  return Space()
      .numbers("threads", host_thread_counts(target.device))
      .numbers("task_rows", {16, 64, 256, 1024}, Level::fine);
}

Config HostFamily::guess(const LookupTarget& target) const {
  return Config(std::string(name())).set("threads", target.device.processors).set("task_rows", 64);
}

HostPlan::HostPlan(const LookupProblem& problem, const Config& config, const SourceLayout& layout)
    : problem_(problem),
      config_(config),
      rows_{problem.inputs,
            problem.width,
            static_cast<int>(problem.dtype),
            problem.index_type == IndexType::int64,
            problem.pooling != Pooling::none,
            problem.pooling == Pooling::mean,
            problem.offsets,
            problem.values,
            problem.gradient == TableGradient::sparse,
            layout.plane_columns > 0,
            layout.plane_columns,
            layout.reordered,
            layout.tiered} {}

Step& HostPlan::add_loop(std::optional<std::int64_t> count, Loop loop) {
  const std::int64_t each = config_.number("task_rows");
  Step step{embedding_kernel(problem_, config_.family(), "kernels/embedding/host_rows.h",
                             config_.number("threads")),
            count ? Extent{ceil_div(*count, each)} : Extent{0, 1, each}};
  step.host = [rows = rows_, loop = std::move(loop), count, each](const Args& args, std::int64_t task) {
    loop(rows, args_as<LookupArgs>(args), task * each,
         std::min(count.value_or(args.rows), (task + 1) * each));
  };
  return plan.steps.emplace_back(std::move(step));
}

void HostPlan::add_sort() {
  for (const auto array : {ARGS_FIELD(LookupArgs, counters), ARGS_FIELD(LookupArgs, distinct_places)})
    plan.reserve(array, {4 * problem_.inputs});
  for (const auto array : {ARGS_FIELD(LookupArgs, entry_rows), ARGS_FIELD(LookupArgs, entry_keys)})
    plan.reserve(array, {0, 4 * problem_.max_active});
  add_loop(1, [backward = problem_.direction == Direction::backward](
                  const HostRows& rows, const LookupArgs& args, std::int64_t, std::int64_t) {
    HostSort{rows, args}.fill(backward && rows.sparse);
  });
}

}  // namespace sparsesmith
