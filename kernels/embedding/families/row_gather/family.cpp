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
  Config guess(const LookupTarget& target) const override { return row_guess(name(), target.problem); }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    return {lookup_steps(target, config, {})};
  }
};

}  // namespace

DEFINE_FAMILY(RowGather, row_gather)

}  // namespace sparsesmith
