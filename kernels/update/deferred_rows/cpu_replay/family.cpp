// Deferred rows on the CPU. A task takes some neighbouring rows.
#include <atomic>

#include "kernels/common/planning.hpp"
#include "kernels/update/deferred_rows/history.h"
#include "kernels/update/deferred_rows/problem.hpp"
#include "kernels/update/update/host_step.hpp"

namespace sparsesmith {
namespace {

constexpr int task_rows = 64;

void select_on_host(const DeferredProblem& problem, const DeferredArgs& args) {
  for (int t = 0; args.task == deferred::take_step && t < args.table_count; ++t) {
    if (args.tables[t].is_deferred())
      deferred::open_step(args, args.tables[t], static_cast<int>(problem.rule));
  }
  for (std::int64_t row = 0; args.task == deferred::catch_up_batch && row < 2LL * args.positions; ++row) {
    for (int slot = 0;; ++slot) {
      const std::int64_t index = deferred::index_at(args, row, slot);
      if (index < 0) break;
      if (deferred::is_behind(args, index)) deferred::want(args, static_cast<int>(index));
    }
  }
}

void replay_on_host(const DeferredProblem& problem, const DeferredArgs& args, int row) {
  const DeferredTable& table = args.tables[args.owner_of(row)];
  const std::int64_t start = (row - table.first_row) * problem.width, end = start + problem.width;
  const float* gradient = elements<float>(table.tensor.gradient);
  const deferred::Job job =
      deferred::claim(args, row,
                      deferred::needs_scan(args, table) &&
                          std::any_of(gradient + start, gradient + end, [](float g) { return g != 0; }));
  if (job.steps == 0) return;
  ++std::atomic_ref(elements<HistoryHeader>(table.header)->visits);
  const auto step = host_step_for(problem.rule);
  for (std::int64_t first = start; first < end; first += piece_elements) {
    for (unsigned left = job.steps; left > 0; --left) {
      step({table.tensor, first, std::min<std::int64_t>(end - first, piece_elements)},
           deferred::coefficients_of(table, table.clock() + 1 - left), left == 1 && job.has_gradient != 0);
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
    const auto select = [problem](const Args& args, std::int64_t) {
      select_on_host(problem, args_as<DeferredArgs>(args));
    };
    const auto replay = [problem](const Args& args, std::int64_t task) {
      const int first = static_cast<int>(task) * task_rows;
      for (int row = first; row < std::min(first + task_rows, args.rows); ++row)
        replay_on_host(problem, args_as<DeferredArgs>(args), row);
    };
    return {{{.kernel = kernel, .blocks = {1}, .host = select},
             {.kernel = kernel, .blocks = {.each = 1, .group = task_rows}, .host = replay}}};
  }
};

}  // namespace

DEFINE_FAMILY(CpuReplay, cpu_replay)

}  // namespace sparsesmith
