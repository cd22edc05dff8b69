// state = rate * state + input, or with `squared` the input's square. Only the tests have this operation. It
// shows that one folder is all that an operation needs.
#include <cmath>

#include "kernels/common/reference.hpp"
#include "tests/operations/decay/args.h"
#include "tests/operations/decay/problem.hpp"

namespace sparsesmith {
namespace {

class Decay final : public OperationOf<DecayProblem> {
 public:
  Decay()
      : OperationOf({.name = "decay",
                     .options = {Option::count("columns", &DecayProblem::columns, 1, 1 << 20)
                                     .with_help("Columns of decay's state"),
                                 Option::flag("squared", &DecayProblem::squared)
                                     .with_help("decay adds the input's square")},
                     .args = ARGS_TYPE(DecayArgs, "tests/operations/decay/args.h")}) {}

  Example example(const DecayProblem& problem, const IndexRows& batch,
                  ExampleOptions options) const override {
    constexpr float rate = 0.75F;
    HostTensor input(ARGS_FIELD(DecayArgs, input), batch.rows(), problem.columns);
    fill_as(problem.dtype, input, options.seed, 1);
    Expectation state = make_expectation("state", Direction::forward, ARGS_FIELD(DecayArgs, state),
                                         batch.rows(), problem.columns, true);
    HostTensor& before = state.initial.emplace(state.value.field, batch.rows(), problem.columns);
    fill_as(problem.dtype, before, options.seed, 1);
    for (std::int64_t r = 0; r < batch.rows(); ++r) {
      for (std::int64_t c = 0; c < problem.columns; ++c) {
        const double kept = double{rate} * before.row(r)[c],
                     added = std::pow(double{input.row(r)[c]}, problem.squared ? 2 : 1);
        expect_within(state, r, c, {kept + added, std::abs(kept) + std::abs(added)}, relative_tolerance(1),
                      problem.dtype);
      }
    }
    Example example{.inputs = {.tensors = {input}}, .outputs = {state}};
    example.inputs.set(ARGS_FIELD(DecayArgs, rate), rate);
    return example;
  }

  /// The state is read and written, and the input is read.
  BytesMoved bytes_moved(const DecayProblem& problem, const BatchFacts& batch,
                         std::string_view) const override {
    const double bytes = 3 * batch.items * static_cast<double>(problem.columns * problem.element_bytes());
    return {bytes, bytes, bytes};
  }

  ContractCases contract_cases() const override {
    return {.small = {{"decay_strided", "columns=37 squared=1", 9, 3}},
            .large = {{"decay_wide", "columns=4100", 70}}};
  }
};

}  // namespace

DEFINE_OPERATION(Decay, decay)

}  // namespace sparsesmith
