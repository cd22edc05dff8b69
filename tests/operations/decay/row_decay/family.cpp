#include "kernels/common/planning.hpp"
#include "tests/operations/decay/args.h"
#include "tests/operations/decay/problem.hpp"

namespace sparsesmith {
namespace {

using DecayTarget = TargetOf<DecayProblem>;

void decay_on_host(const DecayProblem& problem, const DecayArgs& args, unsigned row) {
  auto* state = reinterpret_cast<float*>(args.state.row(row));
  const auto* input = reinterpret_cast<const float*>(args.input.row(row));
  for (std::int64_t c = 0; c < problem.columns; ++c)
    state[c] = args.rate * state[c] + (problem.squared ? input[c] * input[c] : input[c]);
}

/// Its one step has both a kernel and a host function, so it serves the GPU and the CPU.
class RowDecay : public FamilyOf<DecayProblem> {
 public:
  bool supports(const DecayTarget&) const override { return true; }
  int priority(const DecayTarget&) const override { return 10; }
  Config guess(const DecayTarget&) const override { return Config("row_decay").set("threads", 128); }

  Space space(const DecayTarget& target) const override {
    return Space().numbers(
        "threads", target.device.kind == DeviceKind::cpu ? powers_of_two(1, 4) : powers_of_two(32, 512));
  }

  Plan plan(const DecayTarget& target, const Config& config) const override {
    const DecayProblem& problem = target.problem;
    return {{{.kernel = make_kernel(problem, "row_decay", "tests/operations/decay/row_decay/kernel.cuh",
                                    config.number("threads"),
                                    {{"columns", problem.columns}, {"squared", problem.squared}}),
              .blocks = {.each = 1},
              .host = [problem](const Args& args, std::int64_t row) {
                decay_on_host(problem, args_as<DecayArgs>(args), static_cast<unsigned>(row));
              }}}};
  }
};

}  // namespace

DEFINE_FAMILY(RowDecay, row_decay)

}  // namespace sparsesmith
