// Stockfish's fused layer: two views of one table, mixed, clamped and multiplied in halves, and a PSQT sum
// for each view. Other engines' nets activate and join the views instead, and have no PSQT columns.
// docs/operations.md has the contract. Index row 2p is White's view of position p, and row 2p + 1 is Black's.
#pragma once

#include "kernels/nnue/double_transformer/state.h"
#include "kernels/nnue/layer/layer_operation.hpp"

namespace sparsesmith {

/// composed-transformer derives from this class, and changes only how the table comes about.
class DoubleTransformer : public LayerOperation {
 public:
  explicit DoubleTransformer(Declaration own);

  Stages stages(const LayerProblem& problem) const override;
  OptionValues complete(const Request& request) const override;
  void normalise(LayerProblem& problem) const override;
  Extent saved_bytes(const Problem& problem) const override;
  std::string saved_format(const Config& forward) const override;
  Example example(const LayerProblem& problem, const IndexRows& indices,
                  ExampleOptions options) const override;
  ContractCases contract_cases() const override;
  const void* batch_in(const Args& args) const override;
  std::optional<std::string> explain(const Fault& fault) const override;
};

const Operation& double_transformer_operation();

inline constexpr const char* head_header = "kernels/nnue/double_transformer/head.cuh";

/// A joined output always saves its sums, from which a head's gradient needs the activations again.
inline void add_saves_choice(Space& space, const LayerProblem& problem) {
  if (!problem.joined) space.choices("saves", {"factors", "sums"}, Level::fusion);
}

/// The format of the state that a forward config saves. Factors may turn out as bytes.
inline int saved_format_of(const LayerProblem& problem, const Config& config) {
  return problem.joined || config.is("saves", "sums") ? transformer::sums_format
                                                      : transformer::factors_format;
}

/// Turns the stages of the products into those of a joined output.
Stages with_joined_output(Stages stages, const LayerProblem& problem);

/// How many of the range's columns lie before column `end`.
inline int columns_before(ColumnRange at, int end) {
  return std::clamp(end - at.column, 0, at.count);
}

/// Fills those of the range's columns that are PSQT columns.
void read_psqt_on_host(const LayerProblem& problem, const Args& args, ColumnRange at, float* gradient);

}  // namespace sparsesmith
