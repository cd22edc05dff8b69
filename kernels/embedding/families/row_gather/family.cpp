// Its kernels are copy.cuh and pool.cuh, which prepared tables use too.
#include "kernels/embedding/lookup/planning.hpp"

namespace sparsesmith {
namespace {

class RowGather final : public LookupFamily {
 public:
  std::string_view name() const override { return "row_gather"; }
  bool serves(const Operation& operation) const override { return is_plain_lookup(operation); }
  bool supports(const LookupTarget& target) const override { return is_gpu_pass(target, Direction::forward); }
  int priority(const LookupTarget&) const override { return 10; }
  Space space(const LookupTarget& target) const override { return row_space(target.problem); }
  Config guess(const LookupTarget& target) const override {
    return row_guess(std::string(name()), target.problem);
  }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    return {lookup_steps(target, config, {})};
  }
};

}  // namespace

const Family& row_gather_family() {
  static const RowGather family;
  return family;
}

}  // namespace sparsesmith
