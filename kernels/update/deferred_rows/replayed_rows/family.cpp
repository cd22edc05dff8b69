#include "kernels/common/planning.hpp"
#include "kernels/update/deferred_rows/history.h"
#include "kernels/update/deferred_rows/problem.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/update/deferred_rows/replayed_rows/kernel.cuh";

class ReplayedRows : public FamilyOf<DeferredProblem> {
 public:
  bool supports(const DeferredTarget& target) const override {
    return is_gpu_pass(target, Direction::forward);
  }
  int priority(const DeferredTarget&) const override { return 10; }

  /// A multiprocessor has registers for `warps` of the last kernel's warps, and takes `waves` such loads.
  Space space(const DeferredTarget&) const override {
    return Space()
        .numbers("warps", {24, 32})
        .numbers("waves", powers_of_two(2, 32))
        .numbers("threads", {128, 256}, Level::fine)
        .choices("stores", {"plain", "streaming"}, Level::fine);
  }

  Config guess(const DeferredTarget&) const override {
    return Config("replayed_rows").set("warps", 32).set("waves", 8).set("threads", 128);
  }

  Plan plan(const DeferredTarget& target, const Config& config) const override {
    const DeferredProblem& problem = target.problem;
    const std::int64_t processors = target.device.processors;
    const Constants rule{{"rule", static_cast<int>(problem.rule)}},
        shape{{"width", problem.width}, {"vector", problem.widest_vector()}};
    Kernel replay = make_kernel(problem, "replay_rows", header, config.number("threads"),
                                rule + shape + Constants{{"streams", config.is("stores", "streaming")}});
    replay.resident_blocks = config.number("warps") * 32 / replay.threads;
    const auto bytes = static_cast<double>(problem.bucket * problem.width) * 2 * passes_of(problem.rule);
    constexpr int listing_threads = 128;
    Plan plan{
        {{.kernel = make_kernel(problem, "select_rows", header, 256, rule + Constants{{"index_rows", 4}}),
          .blocks = {8 * processors}},
         {.kernel = make_kernel(problem, "list_jobs", header, listing_threads, shape),
          .blocks = {.each = 1, .group = listing_threads},
          .needed = unless_postponed},
         {.kernel = replay,
          .blocks = {std::min(processors * replay.resident_blocks * config.number("waves"),
                              ceil_div(problem.bucket * problem.width, replay.threads))},
          .traffic = {.memory = bytes, .registers = 64},
          .needed = unless_postponed}}};
    plan.reserve(ARGS_FIELD(DeferredArgs, jobs), {.each = sizeof(deferred::Job)});
    plan.reserve(ARGS_FIELD(DeferredArgs, job_count), {2 * sizeof(unsigned)});
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(ReplayedRows, replayed_rows)

}  // namespace sparsesmith
