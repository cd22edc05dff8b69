// Its kernels are copy.cuh and pool.cuh, which prepared tables use too.
#include "kernels/embedding/lookup/planning.hpp"

namespace sparsesmith {
namespace {

class RowGather : public LookupFamily {
 public:
  bool serves(const Operation& operation) const override { return is_plain_lookup(operation); }
  bool supports(const LookupTarget& target) const override { return is_gpu_pass(target, Direction::forward); }
  int priority(const LookupTarget&) const override { return 10; }
  Space space(const LookupTarget& target) const override { return row_space(target.problem); }
  Config guess(const LookupTarget& target) const override {
    const LookupProblem& problem = target.problem;
    if (is_bound_by_memory(target.device) || problem.pooling != Pooling::none || row_bytes(problem) < 1024 ||
        problem.alignment < 16)
      return row_guess(name(), problem);
    const int vector = 16 / problem.element_bytes();
    return slice_guess(name(), vector, problem.width, 64 * vector, 16)
        .set("in_flight", 2)
        .set("threads", 64)
        .set("order", "rows");
  }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    return {lookup_steps(target, config, {})};
  }
};

}  // namespace

DEFINE_FAMILY(RowGather, row_gather)

}  // namespace sparsesmith
