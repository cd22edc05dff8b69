#pragma once

#include "kernels/nnue/double_transformer/exact_head.h"
#include "kernels/nnue/layer/problem.hpp"

namespace sparsesmith {

/// The head of an example. It stands between the joined output and the caller.
class HeadReference {
 public:
  /// Makes the head's inputs, and fills `grad_joined` from them.
  HeadReference(const LayerProblem& problem, ExampleOptions options, const HostTensor& grad_joined);

  /// Takes the joined output, which float32 holds exactly.
  void add_to(Example& example, const HostTensor& joined) const;

 private:
  ExactHeadArgs args_for(const HostTensor& joined) const;

  Workshop& workshop_;
  HostTensor buckets_, weight_, bias_, grad_out_;
};

}  // namespace sparsesmith
