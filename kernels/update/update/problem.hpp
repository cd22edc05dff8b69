#pragma once

#include "core/operation.hpp"

namespace sparsesmith {

enum class UpdateRule : std::uint8_t { adamw, sgd, ranger };

inline constexpr const char* rule_help = "The update's rule: adamw (default), sgd or ranger";

/// How many arrays a step reads, plus how many it writes, if it neither clips nor merges.
constexpr int passes_of(UpdateRule rule) {
  return rule == UpdateRule::sgd ? 5 : rule == UpdateRule::adamw ? 7 : 8;
}

/// A model with deferred tables, or with more tensors than one launch takes, has them all measured, and then
/// all updated.
enum class UpdateStage : std::uint8_t { whole, measure, apply };

struct UpdateProblem : ProblemBase {
  UpdateRule rule = UpdateRule::adamw;
  bool clip = false;
  bool stable_decay = false;
  bool lookahead = false;
  bool touched_rows = false;  ///< Whether any gradient comes with flags for its rows.
  UpdateStage stage = UpdateStage::whole;

  /// Whether the step depends on sums over all the gradients.
  bool needs_totals() const { return clip || stable_decay; }
  bool measures() const { return needs_totals() && stage != UpdateStage::apply; }
  bool applies() const { return stage != UpdateStage::measure; }
};

const Operation& update_operation();

/// Tensors of several sizes, groups and step counts that fill `pieces`, and what float64 makes of them.
Example update_example(const UpdateProblem& problem, std::int64_t pieces, ExampleOptions options);

}  // namespace sparsesmith
