// Its kernels are copy.cuh and pool.cuh, which prepared tables use too.
#include "kernels/embedding/planning.hpp"

namespace sparsesmith {
namespace {

class RowGather final : public Family {
 public:
  std::string_view name() const override { return "row_gather"; }
  bool serves(Op op) const override { return is_plain_lookup(op); }
  bool supports(const Target& target) const override { return is_gpu_pass(target, Direction::forward); }
  int priority(const Target&) const override { return 10; }
  Space space(const Target& target) const override { return row_space(target.problem); }
  Config guess(const Target& target) const override { return row_guess(std::string(name()), target.problem); }

  Plan plan(const Target& target, const Config& config) const override {
    return {{lookup_step(target.problem, config, {})}};
  }
};

}  // namespace

const Family& row_gather_family() {
  static const RowGather family;
  return family;
}

}  // namespace sparsesmith
