#pragma once

#include "core/operation.hpp"

namespace sparsesmith {

/// What the embedding operations share: how their indices lie, and that they save nothing.
class LookupOperation : public Operation {
 public:
  Extent saved_bytes(const Problem&) const override { return {}; }
  std::vector<HostTensor> index_tensors(const Problem& problem, const IndexRows& indices) const override;
  std::optional<IndexRows> capture(Device& device, const Problem& problem, const Args& args,
                                   void* stream) const override;
};

/// Both `embedding` and `embedding-bag`.
const Operation& embedding_operation();

/// The first `count` elements of one of a launch's integer arrays. Waits for `stream`.
std::vector<std::int64_t> download_integers(Device& device, IndexType type, const void* array,
                                            std::int64_t count, void* stream);

}  // namespace sparsesmith
