// Stockfish's fused layer: two views of one table, mixed, clamped and multiplied in halves, and a PSQT sum
// for each view. docs/operations.md has the contract. Index row 2p is White's view of position p, and row
// 2p + 1 is Black's.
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

/// The format of the state that a forward config saves.
inline int saved_format_of(const Config& config) {
  return config.is("saves", "sums") ? transformer::sums_format : transformer::factors_format;
}

}  // namespace sparsesmith
