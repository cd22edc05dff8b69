#pragma once

#include <vector>

#include "kernels/nnue/problem.hpp"

namespace sparsesmith {

/// The separate tables of a composed example, and what becomes of the joined table's gradient.
class ComposedReference {
 public:
  /// Makes tables with weights up to `bound`, and fills `joined` and `bias` with what they stand for.
  ComposedReference(const LayerProblem& problem, const IndexRows& indices, ExampleOptions options,
                    double bound, const HostTensor& joined, const HostTensor& bias);

  /// Takes the expected gradients of `joined` and `bias`.
  void add_to(Example& example, const Expectation& grad_weight, const Expectation& grad_bias) const;

 private:
  LayerProblem problem_;
  float scale_, psqt_scale_, bias_scale_;
  std::vector<HostTensor> inputs_;
};

}  // namespace sparsesmith
