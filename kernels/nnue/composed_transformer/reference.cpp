#include "kernels/nnue/composed_transformer/reference.hpp"

#include <algorithm>
#include <cmath>

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "kernels/common/reference.hpp"
#include "kernels/nnue/composed_transformer/operation.hpp"

namespace sparsesmith {
namespace {

float round_exactly(double value, double scale) {
  return static_cast<float>(scale == 0 ? value : std::nearbyint(value * scale) / scale);
}

Expectation virtual_gradient(const Expectation& real, int table, std::int64_t rows) {
  const std::int64_t width = real.value.columns;
  Expectation folded = make_expectation(text("grad_virtual_weight[{}]", table), Direction::backward,
                                        ARGS_FIELD(ComposedTransformerArgs, grad_virtual_weights[0]) + table,
                                        rows, width, false);
  parallel_for(rows, usable_cores(), [&](std::int64_t row) {
    for (std::int64_t column = 0; column < width; ++column) {
      double sum = 0, tolerance = 0;
      for (std::int64_t r = row; r < real.value.rows; r += rows) {
        sum += real.value.row(r)[column];
        tolerance += real.tolerance.row(r)[column];
      }
      folded.value.row(row)[column] = static_cast<float>(sum);
      folded.tolerance.row(row)[column] = static_cast<float>(tolerance);
    }
  });
  return folded;
}

}  // namespace

ComposedReference::ComposedReference(const LayerProblem& problem, const IndexRows& indices,
                                     ExampleOptions options, double bound, const HostTensor& joined,
                                     const HostTensor& bias)
    : problem_(problem),
      scale_(problem.rounding == Rounding::none ? 0 : 256),
      psqt_scale_(scale_ == 0 ? 0 : 9600),
      bias_scale_(scale_ / 2) {
  // With rounding, a quarter of the weights are ties. Without it, sums must be exact as they are.
  const double grid = scale_ == 0 ? 1.0 / 256 : 1.0 / 1024;
  const std::int64_t width = problem.width, l1 = width - problem.psqt;
  const auto add_input = [&](Field<Tensor> field, std::int64_t rows, double largest) {
    HostTensor& tensor = inputs_.emplace_back(field, rows, width);
    tensor.typed = true;
    fill_uniform(tensor, options.seed, largest, grid);
    return tensor;
  };
  std::int64_t first = 0;
  for (int table = 0; table < problem.tables(); ++table) {
    const TablePart part = problem.parts.at(static_cast<std::size_t>(table));
    const HostTensor real = add_input(weight_field(table), part.rows, bound);
    const HostTensor shared = add_input(ARGS_FIELD(ComposedTransformerArgs, virtual_weights[0]) + table,
                                        part.virtual_rows, bound / 2);
    const std::int64_t large = indices.entries().empty() ? -1 : indices.entries().back() - first;
    if (options.awkward && large >= 0 && large < part.rows) {
      for (std::int64_t column = 0; column < l1; column += 3)
        real.row(large)[column] = column % 2 == 0 ? 130 : -130;
    }
    parallel_for(part.rows, usable_cores(), [&](std::int64_t row) {
      for (std::int64_t column = 0; column < width; ++column) {
        const double sum =
            real.row(row)[column] + (shared.rows > 0 ? shared.row(row % shared.rows)[column] : 0);
        joined.row(first + row)[column] = round_exactly(sum, column < l1 ? scale_ : psqt_scale_);
      }
    });
    first += part.rows;
  }
  if (!problem.bias) return;
  const HostTensor given = add_input(ARGS_FIELD(LayerArgs, bias), 1, 0.5);
  for (std::int64_t column = 0; column < l1; ++column)
    bias.row(0)[column] = round_exactly(given.row(0)[column], bias_scale_);
}

void ComposedReference::add_to(Example& example, const Expectation& grad_weight,
                               const Expectation& grad_bias) const {
  example.inputs.set(ARGS_FIELD(ComposedTransformerArgs, weight_scale), scale_);
  example.inputs.set(ARGS_FIELD(ComposedTransformerArgs, psqt_scale), psqt_scale_);
  example.inputs.set(ARGS_FIELD(ComposedTransformerArgs, bias_scale), bias_scale_);
  example.inputs.tensors.insert(example.inputs.tensors.end(), inputs_.begin(), inputs_.end());
  std::int64_t first = 0;
  for (int table = 0; table < problem_.tables(); ++table) {
    const auto [rows, virtual_rows] = problem_.parts.at(static_cast<std::size_t>(table));
    const Field<Tensor> field = grad_weight_field(table);
    Expectation real{text("grad_weight[{}]", table), Direction::backward,
                     grad_weight.value.part(field, first, rows),
                     grad_weight.tolerance.part(field, first, rows)};
    real.value.strided = false;
    example.outputs.push_back(real);
    if (virtual_rows > 0) example.outputs.push_back(virtual_gradient(real, table, virtual_rows));
    first += rows;
  }
  if (!problem_.bias) return;
  for (const HostTensor* tensor : {&grad_bias.value, &grad_bias.tolerance})
    std::fill_n(tensor->row(0) + problem_.width - problem_.psqt, problem_.psqt, 0.0F);
  example.outputs.push_back(grad_bias);
}

}  // namespace sparsesmith
