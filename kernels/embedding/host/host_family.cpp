#include "kernels/embedding/host/host_family.hpp"

namespace sparsesmith {

Space HostFamily::space(const LookupTarget& target) const {
  return Space()
      .numbers("threads", host_thread_counts(target.device))
      .numbers("task_rows", {16, 64, 256, 1024}, Level::fine);
}

Config HostFamily::guess(const LookupTarget& target) const {
  return Config(name()).set("threads", target.device.processors).set("task_rows", 64);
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
  Step step{embedding_kernel(problem_, config_.family(), "kernels/embedding/host/host_rows.h",
                             config_.number("threads")),
            count ? Extent{ceil_div(*count, each)} : Extent{0, 1, each}};
  step.host = [rows = rows_, loop = std::move(loop), count, each](const Args& args, std::int64_t task) {
    loop(rows, args_as<LookupArgs>(args), task * each,
         std::min(count.value_or(args.rows), (task + 1) * each));
  };
  return plan.steps.emplace_back(std::move(step));
}

void HostPlan::add_sort() {
  Extent starts = per_places(4, 1);
  starts.fixed += 8;
  plan.reserve(ARGS_FIELD(LookupArgs, counters), starts);
  for (const auto array : {ARGS_FIELD(LookupArgs, sorted_pairs), ARGS_FIELD(LookupArgs, entry_keys)})
    plan.reserve(array, {0, 8 * problem_.max_active});
  add_loop(1, [backward = problem_.direction == Direction::backward](
                  const HostRows& rows, const LookupArgs& args, std::int64_t, std::int64_t) {
    HostSort{rows, args}.fill(backward && rows.sparse);
  });
}

void HostPlan::add_place_loop(PlaceLoop loop) {
  Step& step =
      add_loop(problem_.inputs, [loop = std::move(loop)](const HostRows& rows, const LookupArgs& args,
                                                         std::int64_t first, std::int64_t last) {
        if (const HostSort sort{rows, args}; first < sort.places())
          loop(sort, first, std::min(last, sort.places()));
      });
  step.blocks = per_places(1, config_.number("task_rows"));
}

void HostPlan::add_gradient_loop(PlaceLoop loop) {
  add_place_loop(std::move(loop));
  if (rows_.sparse) return;
  add_loop(problem_.inputs, [](const HostRows& rows, const LookupArgs& args, std::int64_t first,
                               std::int64_t last) { HostSort{rows, args}.clear_untouched(first, last); });
}

Extent HostPlan::per_places(std::int64_t each, std::int64_t places) const {
  return problem_.inputs <= most_entries(problem_) ? Extent{each * ceil_div(problem_.inputs, places)}
                                                   : per_entries(problem_, each, places);
}

}  // namespace sparsesmith
