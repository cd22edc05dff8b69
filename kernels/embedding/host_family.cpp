#include "kernels/embedding/host_family.hpp"

namespace sparsesmith {

Space HostFamily::space(const Target& target) const {
  std::vector<int> threads = powers_of_two(1, target.device.processors);
  if (threads.back() < target.device.processors) threads.push_back(target.device.processors);
  return Space().numbers("threads", threads).numbers("task_rows", {16, 64, 256, 1024}, Level::fine);
}

Config HostFamily::guess(const Target& target) const {
  return Config(std::string(name())).set("threads", target.device.processors).set("task_rows", 64);
}

HostPlan::HostPlan(const Problem& problem, const Config& config, const SourceLayout& layout)
    : problem_(problem),
      config_(config),
      rows_{problem.inputs,
            problem.width,
            static_cast<int>(problem.dtype),
            problem.index_type == IndexType::int64,
            problem.embedding.pooling != Pooling::none,
            problem.embedding.pooling == Pooling::mean,
            problem.embedding.offsets,
            problem.values,
            problem.embedding.gradient == TableGradient::sparse,
            layout.matrix,
            layout.plane_columns,
            layout.reordered,
            layout.tiered} {}

Step& HostPlan::add_loop(std::optional<std::int64_t> count, Loop loop) {
  const std::int64_t each = config_.number("task_rows");
  Step step{embedding_kernel(problem_, config_.family(), "kernels/embedding/host_rows.h",
                             config_.number("threads")),
            count ? Extent{ceil_div(*count, each)} : Extent{0, 1, each}};
  step.host = [rows = rows_, loop = std::move(loop), count, each](const Args& args, std::int64_t task) {
    loop(rows, args, task * each, std::min(count.value_or(args.rows), (task + 1) * each));
  };
  return plan.steps.emplace_back(std::move(step));
}

void HostPlan::add_sort() {
  for (const int array : {int{region::counters}, region::places}) plan.reserve(array, {4 * problem_.inputs});
  for (const int array : {region::rows, region::keys}) plan.reserve(array, {0, 4 * problem_.max_active});
  add_loop(1, [backward = problem_.direction == Direction::backward](const HostRows& rows, const Args& args,
                                                                     std::int64_t, std::int64_t) {
    HostSort{rows, args}.fill(backward && rows.sparse);
  });
}

}  // namespace sparsesmith
