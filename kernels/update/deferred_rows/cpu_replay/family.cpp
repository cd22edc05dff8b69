// Deferred rows on the CPU. A task takes some neighbouring rows.
#include "kernels/common/planning.hpp"
#include "kernels/update/deferred_rows/history.h"
#include "kernels/update/deferred_rows/host.hpp"
#include "kernels/update/deferred_rows/problem.hpp"

namespace sparsesmith {
namespace {

constexpr int task_rows = 64;

void select_on_host(const DeferredArgs& args) {
  for (int t = 0; deferred::opens_step(args) && t < args.table_count; ++t) {
    if (args.tables[t].is_deferred()) deferred::open_step(args, args.tables[t], args.rule);
  }
  for (std::int64_t row = 0; args.task == deferred::catch_up_batch && row < 2LL * args.positions; ++row) {
    for (int slot = 0;; ++slot) {
      const std::int64_t index = deferred::index_at(args, row, slot);
      if (index < 0) break;
      if (deferred::is_behind(args, index)) deferred::want(args, static_cast<int>(index));
    }
  }
}

class CpuReplay : public FamilyOf<DeferredProblem> {
 public:
  bool supports(const DeferredTarget& target) const override { return target.device.kind == DeviceKind::cpu; }
  int priority(const DeferredTarget&) const override { return 10; }

  Config guess(const DeferredTarget& target) const override {
    const std::int64_t elements = target.problem.bucket * target.problem.width;
    return Config("cpu_replay")
        .set("threads", static_cast<int>(std::min<std::int64_t>(elements >> 18, 1 << 20)));
  }

  Space space(const DeferredTarget& target) const override {
    return Space().numbers("threads", host_thread_counts(target.device));
  }

  Plan plan(const DeferredTarget& target, const Config& config) const override {
    const DeferredProblem& problem = target.problem;
    const Kernel kernel = make_kernel(problem, "cpu_replay", "kernels/update/deferred_rows/history.h",
                                      config.number("threads"));
    const auto select = [](const Args& args, std::int64_t) { select_on_host(args_as<DeferredArgs>(args)); };
    const auto replay = [width = problem.width](const Args& given, std::int64_t task) {
      const auto& args = args_as<DeferredArgs>(given);
      const int first = static_cast<int>(task) * task_rows;
      for (int row = first; row < std::min(first + task_rows, args.rows); ++row)
        replay_on_host(args, width, row, deferred::is_wanted(args, row));
    };
    const auto close = [](const Args& args, std::int64_t) {
      close_steps_on_host(args_as<DeferredArgs>(args));
    };
    return {{{.kernel = kernel, .blocks = {1}, .host = select},
             {.kernel = kernel,
              .blocks = {.each = 1, .group = task_rows},
              .needed = unless_postponed,
              .host = replay},
             {.kernel = kernel, .blocks = {1}, .needed = unless_postponed, .host = close}}};
  }
};

}  // namespace

DEFINE_FAMILY(CpuReplay, cpu_replay)

}  // namespace sparsesmith
