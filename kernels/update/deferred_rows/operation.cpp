// The update of tables' rows, put off until a batch needs them. docs/operations.md has the contract.
#include "kernels/update/deferred_rows/args.h"
#include "kernels/update/deferred_rows/problem.hpp"

namespace sparsesmith {
namespace {

class DeferredRows final : public OperationOf<DeferredProblem> {
 public:
  DeferredRows()
      : OperationOf({.name = "deferred-rows",
                     .options = {Option::word("rule", &DeferredProblem::rule, {"adamw", "sgd", "ranger"})
                                     .with_help(rule_help),
                                 Option::count("width", &DeferredProblem::width, 1, 1 << 20)
                                     .with_help("The columns of a table row"),
                                 alignment_option()},
                     .args = ARGS_TYPE(DeferredArgs, "kernels/update/deferred_rows/args.h")}) {}

  void normalise(DeferredProblem& problem) const override {
    problem.align_to(static_cast<std::uintptr_t>(problem.width) * sizeof(float));
  }

  Example example(const DeferredProblem& problem, const IndexRows& batch,
                  ExampleOptions options) const override {
    return deferred_example(problem, batch.rows(), options);
  }

  /// The bytes are those of the example's step, in which half of the rows have a gradient.
  BytesMoved bytes_moved(const DeferredProblem& problem, const BatchFacts& batch,
                         std::string_view) const override {
    const double bytes =
        batch.items / 2 * static_cast<double>(problem.width) * sizeof(float) * passes_of(problem.rule);
    return {bytes, bytes, bytes};
  }

  ContractCases contract_cases() const override {
    return {.small = {{"deferred_ranger", "rule=ranger width=40", 150},
                      {"deferred_catch_up", "rule=ranger width=136", 45, 0, false, true},
                      {"deferred_sgd_odd", "rule=sgd width=7", 70}},
            .large = {{"deferred_adamw", "width=1032", 3000},
                      {"deferred_catch_up_sgd", "rule=sgd width=66", 2000, 0, false, true},
                      {"deferred_one_row", "width=4", 1}}};
  }
};

}  // namespace

DEFINE_OPERATION(DeferredRows, deferred_rows)

}  // namespace sparsesmith
