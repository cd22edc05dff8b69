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

  Space space(const DeferredTarget&) const override {
    return Space()
        .numbers("rows", powers_of_two(2, 32))
        .numbers("threads", {128, 192, 288, 384, 544})
        .choices("stores", {"plain", "streaming"}, Level::fine);
  }

  /// A block's rows have about 4,096 elements.
  Config guess(const DeferredTarget& target) const override {
    return Config("replayed_rows")
        .set("rows", static_cast<int>(4200 / target.problem.width))
        .set("threads", 288);
  }

  Plan plan(const DeferredTarget& target, const Config& config) const override {
    const DeferredProblem& problem = target.problem;
    const Constants rule{{"rule", static_cast<int>(problem.rule)}};
    const int rows = config.number("rows");
    const Constants constants{{"width", problem.width},
                              {"vector", problem.widest_vector()},
                              {"rows", rows},
                              {"streams", config.is("stores", "streaming")}};
    const auto bytes = static_cast<double>(problem.bucket * problem.width) * 2 * passes_of(problem.rule);
    return {
        {{.kernel = make_kernel(problem, "select_rows", header, 512, rule),
          .blocks = {std::int64_t{3} * target.device.processors}},
         {.kernel = make_kernel(problem, "replay_rows", header, config.number("threads"), rule + constants),
          .blocks = {.each = 1, .group = rows},
          .shared_bytes = rows * static_cast<std::int64_t>(sizeof(deferred::Job) + 4) + 4,
          .traffic = {.memory = bytes, .registers = 64}}}};
  }
};

}  // namespace

DEFINE_FAMILY(ReplayedRows, replayed_rows)

}  // namespace sparsesmith
