#include "kernels/sparse_linear/operation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/parallel.hpp"
#include "kernels/common/capture.hpp"
#include "kernels/common/reference.hpp"
#include "kernels/common/slots.h"

namespace sparsesmith {
namespace {

struct Activated {
  Exact out;
  double slope;
};

Activated activate_exactly(Activation activation, Exact sum, double top) {
  if (activation == Activation::none) return {sum, 1};
  if (activation == Activation::relu) top = HUGE_VAL;
  const double clipped = std::clamp(sum.value, 0.0, top);
  const double inside = clipped > 0 && clipped < top ? 1 : 0;
  if (activation != Activation::squared_clipped_relu) return {{clipped, clipped}, inside};
  return {{clipped * clipped, clipped * clipped}, 2 * clipped * inside};
}

class SparseLinear final : public SparseLayerOperation {
 public:
  Extent saved_bytes(const Problem& problem) const override {
    if (problem.activation == Activation::none) return {};
    return {0, problem.width * (problem.activation == Activation::squared_clipped_relu ? 4 : 1)};
  }

  Example example(const Problem& problem, const IndexRows& indices, ExampleOptions options) const override {
    Example example;
    const TableReference table(problem, indices, options, problem.activation != Activation::none);
    HostTensor grad_out(slot::grad_out, indices.rows(), problem.width);
    grad_out.strided = true;
    table.fill_typed(grad_out, 1);
    const Expectation out =
        make_expectation("out", Direction::forward, slot::out, indices.rows(), problem.width, true);

    constexpr std::int64_t block = TableReference::block;
    parallel_for(ceil_div(problem.width, block), usable_cores(), [&](std::int64_t task) {
      std::vector<std::int64_t> columns(
          static_cast<std::size_t>(std::min(block, problem.width - task * block)));
      std::iota(columns.begin(), columns.end(), task * block);
      TableReference::Columns part(table, columns);
      for (std::int64_t row = 0; row < indices.rows(); ++row) {
        const auto sums = part.sum(row);
        TableReference::Block gradient{};
        for (std::size_t c = 0; c < columns.size(); ++c) {
          const Activated activated = activate_exactly(problem.activation, sums[c], example.max_activation);
          table.expect(out, row, columns[c], activated.out);
          const double term = activated.slope * grad_out.row(row)[columns[c]];
          gradient[c] = {term, std::abs(term)};
        }
        part.scatter(row, gradient);
      }
      part.finish();
    });

    example.inputs.push_back(grad_out);
    example.outputs.push_back(out);
    table.add_to(example);
    return example;
  }
};

}  // namespace

const Operation& sparse_linear_operation() {
  static const SparseLinear operation;
  return operation;
}

}  // namespace sparsesmith
