#include "kernels/nnue/sparse_linear/operation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/parallel.hpp"
#include "kernels/nnue/layer/layer_operation.hpp"
#include "kernels/nnue/layer/reference.hpp"

namespace sparsesmith {
namespace {

void work_on_host(const LayerProblem& problem, const TableReference& table, const HostTensor& grad_out,
                  const Expectation& out) {
  constexpr std::int64_t block = TableReference::block;
  parallel_for(ceil_div(problem.width, block), usable_cores(), [&](std::int64_t task) {
    std::vector<std::int64_t> columns(
        static_cast<std::size_t>(std::min(block, problem.width - task * block)));
    std::iota(columns.begin(), columns.end(), task * block);
    TableReference::Columns part(table, columns);
    for (std::int64_t row = 0; row < grad_out.rows; ++row) {
      const auto sums = part.sum(row);
      TableReference::Block gradient{};
      for (std::size_t c = 0; c < columns.size(); ++c) {
        table.expect(out, row, columns[c], table.activation().of(sums[c]));
        const double term = table.activation().slope(sums[c].value) * grad_out.row(row)[columns[c]];
        gradient[c] = {term, std::abs(term)};
      }
      part.scatter(row, gradient);
    }
    part.finish();
  });
}

class SparseLinear final : public LayerOperation {
 public:
  SparseLinear()
      : LayerOperation({.name = "sparse-linear",
                        .options = {activation_option(&LayerProblem::activation)},
                        .args = ARGS_TYPE(SparseLinearArgs, "kernels/nnue/sparse_linear/args.h"),
                        .accumulates = true,
                        .batch_is_public = true},
                       /*default_psqt=*/0) {}

  Stages stages(const LayerProblem& problem) const override { return sparse_linear_stages(problem); }
  OptionValues complete(const Request& request) const override { return table_values(*this, request); }

  void normalise(LayerProblem& problem) const override {
    problem.align_to(static_cast<std::uintptr_t>(problem.width * problem.element_bytes()));
  }

  Extent saved_bytes(const Problem& problem) const override {
    const auto layer = problem.as<LayerProblem>();
    if (layer.activation == Activation::none) return {};
    return {0, layer.width * (layer.activation == Activation::squared_clipped_relu ? 4 : 1)};
  }

  ContractCases contract_cases() const override {
    return {
        .small = {{"width_1", "inputs=3 width=1 max_active=5 activation=relu", 9},
                  {"width_33_values",
                   "inputs=50 width=33 max_active=33 values=1 activation=squared-clipped-relu", 21},
                  {"width_136", "inputs=300 width=136 max_active=40", 70},
                  {"off_alignment",
                   "inputs=64 width=64 max_active=8 bias=0 activation=clipped-relu alignment=4", 13, 3},
                  {"strided_int64", "inputs=31 width=42 max_active=7 values=1 index=int64", 67, 6},
                  {"all_padding", "inputs=9 width=8 max_active=4", 5, 0, true},
                  {"float16_values",
                   "inputs=90 width=40 max_active=24 values=1 activation=clipped-relu dtype=float16", 70, 8},
                  {"deterministic", "inputs=90 width=36 max_active=40 values=1 deterministic=1", 140}},
        .large = {{"no_slots", "inputs=4 width=12 max_active=0", 3},
                  {"width_520", "inputs=2000 width=520 max_active=288 activation=clipped-relu", 700, 8},
                  {"width_1031", "inputs=768 width=1031 max_active=32 values=1", 300},
                  {"width_3080", "inputs=500 width=3080 max_active=32", 130},
                  {"many_tiles", "inputs=88944 width=40 max_active=64", 4100},
                  {"bfloat16_many_tiles", "inputs=5000 width=264 max_active=64 dtype=bfloat16", 4100},
                  {"deterministic_many_tiles", "inputs=5000 width=136 max_active=64 deterministic=1", 4100}}};
  }

  Example example(const LayerProblem& problem, const IndexRows& indices,
                  ExampleOptions options) const override {
    Example example;
    const TableReference table(problem, indices, options, problem.activation != Activation::none);
    HostTensor grad_out(ARGS_FIELD(LayerArgs, grad_out), indices.rows(), problem.width);
    grad_out.strided = true;
    table.fill_typed(grad_out, 1);
    const Expectation out = make_expectation("out", Direction::forward, ARGS_FIELD(LayerArgs, out),
                                             indices.rows(), problem.width, true);

    if (options.workshop.is_on_device()) {
      const ExactTableArgs exact = table.begin_on_device();
      run_exact_sums(options.workshop,
                     {exact, options.workshop.read(grad_out), table.expected(out), table.activation()},
                     indices.rows());
      table.finish_on_device(exact);
    } else {
      work_on_host(problem, table, grad_out, out);
    }
    example.inputs.tensors.push_back(grad_out);
    example.outputs.push_back(out);
    table.add_to(example);
    return example;
  }
};

}  // namespace

DEFINE_OPERATION(SparseLinear, sparse_linear)

}  // namespace sparsesmith
