#pragma once

#include <vector>

#include "kernels/nnue/layer/problem.hpp"

namespace sparsesmith {

/// The separate tables of a composed example, and what becomes of the joined table's gradient.
class ComposedReference {
 public:
  /// Makes tables with weights up to `bound`, and fills `joined` and `bias` with what they stand for.
  ComposedReference(const LayerProblem& problem, const IndexRows& indices, ExampleOptions options,
                    double bound, const HostTensor& joined, const HostTensor& bias);

  /// Takes the expected gradients of `joined` and `bias`, and the rows that the batch names.
  void add_to(Example& example, const Expectation& grad_weight, const Expectation& grad_bias,
              std::span<const std::int32_t> touched) const;

 private:
  HostTensor add_flags(Example& example, std::span<const std::int32_t> touched) const;
  Expectation virtual_gradient(const Expectation& real, int table, std::int64_t rows) const;

  LayerProblem problem_;
  Workshop& workshop_;
  float scale_, psqt_scale_, bias_scale_;
  std::vector<HostTensor> inputs_;
};

}  // namespace sparsesmith
