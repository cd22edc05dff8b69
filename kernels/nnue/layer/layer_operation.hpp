#pragma once

#include "kernels/common/table_operation.hpp"
#include "kernels/nnue/layer/stages.hpp"

namespace sparsesmith {

/// What the NNUE layers share: their options, their padded rows of indices, and their families.
class LayerOperation : public TableOperation<LayerProblem> {
 public:
  /// The options in `own` come on top of those that every layer has.
  LayerOperation(Declaration own, std::int64_t default_psqt);

  virtual Stages stages(const LayerProblem& problem) const = 0;

  bool has_backward(const LayerProblem&) const override { return true; }
  std::string describe(const Problem& problem, std::int64_t batch) const override;
  BytesMoved bytes_moved(const LayerProblem& problem, const BatchFacts& batch,
                         std::string_view config) const override;

  /// Backward may use extra workspace of the size of the sums' gradient in float32.
  std::int64_t extra_workspace(const Problem& problem, std::int64_t rows) const override;
  std::optional<IndexShape> index_shape(const Problem& problem) const override;
  std::optional<SampleUse> sample_use(const Request& request) const override;
  /// Each row is padded with -1, and then with stale indices that the kernels must ignore.
  Inputs batch_inputs(const Problem& problem, const IndexRows& indices, Workshop& workshop) const override;
  /// The sample has at most 65,536 rows and 32 million slots. A batch with an index out of range, or with
  /// only padding, gives none.
  std::optional<IndexRows> capture(Device& device, const Problem& problem, const Args& args,
                                   void* stream) const override;
};

}  // namespace sparsesmith
