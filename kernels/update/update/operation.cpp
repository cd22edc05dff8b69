// One step of an optimizer over all of a model's tensors. docs/operations.md gives the rules.
#include "core/error.hpp"
#include "kernels/update/update/args.h"
#include "kernels/update/update/problem.hpp"

namespace sparsesmith {
namespace {

std::vector<Option> update_options() {
  return {Option::word("rule", &UpdateProblem::rule, {"adamw", "sgd", "ranger"})
              .with_help(rule_help)
              .implying_operation(),
          Option::flag("clip", &UpdateProblem::clip).with_help("The update clips by the global norm"),
          Option::flag("stable_decay", &UpdateProblem::stable_decay)
              .with_help("The update's weight decay is divided by the root of the mean variance"),
          Option::flag("lookahead", &UpdateProblem::lookahead).with_help("The update keeps slow weights"),
          Option::flag("touched_rows", &UpdateProblem::touched_rows)
              .with_help("The gradient comes with a flag for each row that is not zero"),
          Option::word("stage", &UpdateProblem::stage, {"whole", "measure", "apply"})
              .with_help("whole (default), or measure or apply with deferred rows or over 26 tensors")};
}

class Update final : public OperationOf<UpdateProblem> {
 public:
  Update()
      : OperationOf({.name = "update",
                     .options = update_options(),
                     .args = ARGS_TYPE(UpdateArgs, "kernels/update/update/args.h"),
                     .items = "pieces"}) {}

  void normalise(UpdateProblem& problem) const override {
    require(problem.dtype == DataType::float32, "the update takes float32 tensors, not {}",
            name_of(problem.dtype));
    require(problem.rule != UpdateRule::sgd || !problem.stable_decay,
            "stable decay needs a variance, which sgd does not keep");
    if (!problem.needs_totals()) {
      problem.stage = UpdateStage::whole;
      problem.touched_rows = false;
    }
  }

  Example example(const UpdateProblem& problem, const IndexRows& batch,
                  ExampleOptions options) const override {
    return update_example(problem, batch.rows(), options);
  }

  /// The bytes are those of a step with no lookahead merge and no gradient clipped. The floor leaves out the
  /// second reading of the gradient, since runs of zeros need none.
  BytesMoved bytes_moved(const UpdateProblem& problem, const BatchFacts& batch,
                         std::string_view) const override {
    const int applied = passes_of(problem.rule);
    const double pass = batch.items * piece_elements * sizeof(float),
                 useful = pass * ((problem.applies() ? applied : 0) + (problem.measures() ? 1 : 0));
    return {useful, useful, pass * (problem.applies() ? applied : 1)};
  }

  ContractCases contract_cases() const override {
    return {.small = {{"update_ranger", "rule=ranger clip=1 stable_decay=1 lookahead=1", 7, 0, false, true},
                      {"update_sgd", "rule=sgd", 6},
                      {"update_touched", "clip=1 touched_rows=1", 11, 0, false, true}},
            .large = {{"update_adamw", "clip=1", 1500},
                      {"update_touched_ranger", "rule=ranger stable_decay=1 touched_rows=1", 700},
                      {"update_one_piece", "lookahead=1 stable_decay=1", 1},
                      {"update_sgd_clipped", "rule=sgd clip=1 lookahead=1", 9, 0, false, true},
                      {"update_measure", "rule=ranger stable_decay=1 stage=measure", 40},
                      {"update_apply", "rule=ranger clip=1 stable_decay=1 stage=apply", 40, 0, false, true}}};
  }
};

}  // namespace

DEFINE_OPERATION(Update, update)

}  // namespace sparsesmith
