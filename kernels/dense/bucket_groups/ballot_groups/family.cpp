#include "kernels/common/planning.hpp"
#include "kernels/dense/bucket_groups/problem.hpp"

namespace sparsesmith {
namespace {

class BallotGroups : public FamilyOf<GroupingProblem> {
 public:
  using Target = TargetOf<GroupingProblem>;

  bool supports(const Target& target) const override { return is_gpu_pass(target, Direction::forward); }
  int priority(const Target&) const override { return 10; }
  Space space(const Target&) const override { return Space().numbers("threads", powers_of_two(64, 1024)); }

  Config guess(const Target& target) const override {
    return Config(name()).set("threads", usual_grouping_threads(target.problem));
  }

  Plan plan(const Target& target, const Config& config) const override {
    return {{grouping_step(target.problem, config.number("threads"))}};
  }
};

}  // namespace

int usual_grouping_threads(const GroupingProblem& problem) {
  return static_cast<int>(std::clamp<std::int64_t>(problem.bucket / 8, 64, 1024));
}

Step grouping_step(const GroupingProblem& problem, int threads) {
  return {
      .kernel = make_kernel(problem, "group_rows", "kernels/dense/bucket_groups/ballot_groups/kernel.cuh",
                            threads, {{"buckets", problem.buckets}, {"index_bytes", problem.index_bytes()}}),
      .blocks = {problem.buckets + 1},
      .shared_bytes = 256};
}

DEFINE_FAMILY(BallotGroups, ballot_groups)

}  // namespace sparsesmith
