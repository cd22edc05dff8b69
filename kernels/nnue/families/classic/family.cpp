#include <cstdlib>

#include "kernels/nnue/backward/backward_plan.hpp"
#include "kernels/nnue/forward/forward_plan.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/families/classic/kernel.cuh";

int divisor_nearest_512(std::int64_t width) {
  int best = 1;
  for (int divisor = 2; divisor <= 1024; ++divisor) {
    if (width % divisor == 0 && std::abs(divisor - 512) < std::abs(best - 512)) best = divisor;
  }
  return best;
}

class Classic : public LayerFamily {
 public:
  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::forward) ||
           (is_gpu_pass(target, Direction::backward) && may_add_atomically(target.problem));
  }
  Space space(const LayerTarget&) const override { return {}; }
  Config guess(const LayerTarget&) const override { return Config(name()); }
  int priority(const LayerTarget&) const override { return 0; }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const LayerProblem& problem = target.problem;
    const bool forward = problem.direction == Direction::forward;
    Step step{layer_kernel(problem, forward ? "classic_forward" : "classic_backward", header,
                           divisor_nearest_512(problem.width)),
              {0, 1},
              problem.width * 4};
    (forward ? step.traffic.l2 : step.traffic.atomic) = gathered_bytes(problem);
    if (forward) return forward_plan(target, config, step);
    BackwardPlan plan(problem, config);
    plan.add_clearing();
    step.kernel = plan.with_prologue(step.kernel);
    plan.add(step);
    return plan.finish();
  }
};

}  // namespace

DEFINE_FAMILY(Classic, classic)

}  // namespace sparsesmith
