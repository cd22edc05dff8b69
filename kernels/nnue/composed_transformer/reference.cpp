#include "kernels/nnue/composed_transformer/reference.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "kernels/common/reference.hpp"
#include "kernels/nnue/composed_transformer/exact.h"
#include "kernels/nnue/composed_transformer/operation.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/composed_transformer/exact.h";

}  // namespace

ComposedReference::ComposedReference(const LayerProblem& problem, const IndexRows& indices,
                                     ExampleOptions options, double bound, const HostTensor& joined,
                                     const HostTensor& bias)
    : problem_(problem),
      workshop_(options.workshop),
      scale_(problem.rounding == Rounding::none ? 0 : 256),
      psqt_scale_(scale_ == 0 ? 0 : 9600),
      bias_scale_(scale_ / 2) {
  // With rounding, a quarter of the weights are ties. Without it, sums must be exact as they are.
  const double grid = scale_ == 0 ? 1.0 / 256 : 1.0 / 1024;
  const std::int64_t width = problem.width, l1 = width - problem.psqt;
  const auto add_input = [&](Field<Tensor> field, std::int64_t rows, double largest, Workshop& workshop) {
    HostTensor& tensor = inputs_.emplace_back(field, rows, width);
    tensor.typed = true;
    fill_uniform(tensor, options.seed, largest, grid, workshop);
    return tensor;
  };
  std::int64_t first = 0;
  for (int table = 0; table < problem.tables(); ++table) {
    const TablePart part = problem.parts.at(static_cast<std::size_t>(table));
    const HostTensor real = add_input(weight_field(table), part.rows, bound, workshop_);
    const HostTensor shared = add_input(ARGS_FIELD(ComposedTransformerArgs, virtual_weights[0]) + table,
                                        part.virtual_rows, bound / 2, workshop_);
    const std::int64_t large =
        !options.awkward || indices.entries().empty() ? -1 : indices.entries().back() - first;
    const JoinArgs args{{},
                        workshop_.write(real),
                        workshop_.write(joined.part({}, first, part.rows)),
                        workshop_.read(shared),
                        width,
                        l1,
                        part.virtual_rows,
                        large,
                        scale_,
                        psqt_scale_};
    workshop_.run(ARGS_TYPE(JoinArgs, header), args, part.rows * width);
    first += part.rows;
  }
  if (!problem.bias) return;
  const HostTensor given = add_input(ARGS_FIELD(LayerArgs, bias), 1, 0.5, Workshop::on_host());
  for (std::int64_t column = 0; column < l1; ++column)
    bias.row(0)[column] = round_exactly(given.row(0)[column], bias_scale_);
}

Expectation ComposedReference::virtual_gradient(const Expectation& real, int table, std::int64_t rows) const {
  const std::int64_t width = problem_.width;
  Expectation folded = make_expectation(text("grad_virtual_weight[{}]", table), Direction::backward,
                                        ARGS_FIELD(ComposedTransformerArgs, grad_virtual_weights[0]) + table,
                                        rows, width, false);
  for (const auto part : {&Expectation::value, &Expectation::tolerance}) {
    const FoldArgs args{
        {}, workshop_.read(real.*part), workshop_.write(folded.*part), real.value.rows * width, rows * width};
    workshop_.run(ARGS_TYPE(FoldArgs, header), args, rows * width);
  }
  return folded;
}

/// Simulates a previous step that touched row i - 1 for each row i of this batch, and returns its stale
/// gradient.
HostTensor ComposedReference::add_flags(Example& example, std::span<const std::int32_t> touched) const {
  const HostTensor earlier(ARGS_FIELD(ComposedTransformerArgs, touched_rows), 1, problem_.inputs, 1);
  Expectation flags =
      Expectation::exactly("touched_rows", Direction::backward, {earlier.field, 1, problem_.inputs, 1});
  flags.initial = earlier;
  for (const std::int32_t row : touched)
    flags.value.row<char>(0)[row] = earlier.row<char>(0)[std::max(0, row - 1)] = 1;
  HostTensor stale({}, problem_.inputs, problem_.width);
  const std::span<const char> bytes(earlier.row<char>(0), static_cast<std::size_t>(problem_.inputs));
  workshop_.run(ARGS_TYPE(StaleArgs, header),
                StaleArgs{{}, workshop_.read(bytes), workshop_.write(stale), problem_.width},
                problem_.inputs * problem_.width);
  example.outputs.push_back(flags);
  // The sums of squares are asked for, so that every plan is timed with them.
  example.inputs.tensors.emplace_back(ARGS_FIELD(ComposedTransformerArgs, gradient_squares), 1, max_tables);
  return stale;
}

void ComposedReference::add_to(Example& example, const Expectation& grad_weight, const Expectation& grad_bias,
                               std::span<const std::int32_t> touched) const {
  const auto stale = problem_.touched_rows ? std::optional(add_flags(example, touched)) : std::nullopt;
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
    if (stale) real.initial = stale->part(field, first, rows);
    example.outputs.push_back(real);
    if (virtual_rows > 0) example.outputs.push_back(virtual_gradient(real, table, virtual_rows));
    first += rows;
  }
  if (!problem_.bias) return;
  for (const HostTensor* tensor : {&grad_bias.value, &grad_bias.tolerance}) {
    workshop_.fetch(*tensor);
    std::fill_n(tensor->row(0) + problem_.width - problem_.psqt, problem_.psqt, 0.0F);
  }
  example.outputs.push_back(grad_bias);
}

}  // namespace sparsesmith
