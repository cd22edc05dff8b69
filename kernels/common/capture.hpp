#pragma once

#include "kernels/common/reference.hpp"

namespace sparsesmith {

/// What the sparse layers share: how their indices lie.
class SparseLayerOperation : public Operation {
 public:
  std::vector<HostTensor> index_tensors(const Problem& problem, const IndexRows& indices) const override {
    return padded_indices(problem, indices);
  }

  /// At most 65,536 rows and 32 million slots. Indices that are out of range, or all padding, are no good.
  std::optional<IndexRows> capture(Device& device, const Problem& problem, const Args& args,
                                   void* stream) const override;
};

}  // namespace sparsesmith
