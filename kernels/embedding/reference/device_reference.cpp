#include "kernels/common/exact_table.hpp"
#include "kernels/embedding/embedding_bag/args.h"
#include "kernels/embedding/reference/reference.hpp"

namespace sparsesmith {
namespace {

/// The entries that add to each bag's output, and the factor of each. A plain lookup copies the padding row
/// too.
struct Terms {
  Terms(const LookupProblem& problem, const Lookups& lookups, const HostTensor& values) {
    std::vector<std::int32_t> bag;
    for (std::size_t b = 0; b + 1 < lookups.starts.size(); ++b) {
      bag.clear();
      for (std::int64_t entry = lookups.starts[b]; entry < lookups.starts[b + 1]; ++entry) {
        const std::int64_t row = lookups.indices[static_cast<std::size_t>(entry)];
        if (row < 0 || (row == lookups.padding_index && problem.pooling != Pooling::none)) continue;
        bag.push_back(static_cast<std::int32_t>(row));
        if (problem.values) scales.push_back(values.row(0)[entry]);
      }
      rows.add_row(bag);
      if (problem.pooling == Pooling::mean)
        scales.resize(rows.entries().size(), 1 / static_cast<double>(bag.size()));
    }
  }

  IndexRows rows;
  std::vector<double> scales;
};

}  // namespace

Example lookup_example_on_device(const LookupProblem& problem, const IndexRows& rows,
                                 ExampleOptions options) {
  Workshop& workshop = options.workshop;
  HostTensor weight(ARGS_FIELD(LookupArgs, weight), problem.inputs, problem.width),
      grad_out(ARGS_FIELD(LookupArgs, grad_out), rows.rows(), problem.width);
  for (HostTensor* tensor : {&weight, &grad_out}) {
    tensor->strided = true;
    fill_as(problem.dtype, *tensor, options.seed, 1, 0, workshop);
  }
  const HostTensor values(ARGS_FIELD(LookupArgs, values), problem.values ? rows.rows() : 0,
                          problem.max_active);
  fill_uniform(values, options.seed, 2);
  const Lookups lookups(problem, rows);
  const Terms terms(problem, lookups, values);
  const TouchedRows touched(terms.rows, problem.inputs, lookups.padding_index);
  const double relative = relative_tolerance(touched.most_repeats);

  const Expectation out = make_expectation("out", Direction::forward, ARGS_FIELD(LookupArgs, out),
                                           rows.rows(), problem.width, true);
  Example example{{.tensors = {weight, grad_out}}, {out}};
  if (problem.values) example.inputs.tensors.push_back(values);
  example.inputs.set(ARGS_FIELD(LookupArgs, padding_index), lookups.padding_index);
  const ExactTableArgs table = exact_table(workshop, terms.rows, touched, weight, nullptr, terms.scales);
  const Expected expected = problem.pooling == Pooling::none
                                ? expected_in(workshop, out, 0, DataType::float32)
                                : expected_in(workshop, out, relative, problem.dtype);
  run_exact_sums(workshop, {table, workshop.read(grad_out), expected, {}}, rows.rows());

  const std::vector<std::int64_t> distinct(touched.rows.begin(), touched.rows.end());
  if (const auto gradient = add_table_gradient(example, problem, rows.rows(), distinct)) {
    const bool is_sparse = problem.gradient == TableGradient::sparse;
    run_exact_gradients(workshop, {table,
                                   is_sparse ? nullptr : workshop.read(std::span(touched.rows)),
                                   expected_in(workshop, *gradient, relative, problem.dtype),
                                   {}});
  }
  return example;
}

}  // namespace sparsesmith
