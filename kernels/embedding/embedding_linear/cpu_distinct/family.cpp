// Each distinct row goes through the layer once, in plain loops.
#include "kernels/embedding/embedding_linear/args.h"
#include "kernels/embedding/host_family.hpp"

namespace sparsesmith {
namespace {

const EmbeddingLinearArgs& args_of(const HostSort& sort) {
  return args_as<EmbeddingLinearArgs>(sort.args);
}

char* row_in(const Tensor& matrix, std::int64_t row) {
  return matrix.row(static_cast<unsigned>(row));
}

struct Layer {
  std::int64_t outputs;
  bool has_bias;

  float* gathered(const HostSort& sort, std::int64_t row) const {
    return elements<float>(args_of(sort).output_side) + sort.places[row] * outputs;
  }

  /// Writes the bias alone as the output of each index that names no row.
  void write_biases(const HostSort& sort, std::int64_t first, std::int64_t last) const {
    std::vector<float> sums(static_cast<std::size_t>(outputs));
    for (std::int64_t row = first; row < last; ++row) {
      if (sort.rows.row_of(sort.args, row, -1) >= 0) continue;
      if (has_bias) sort.rows.add(sums.data(), sort.args.bias.data, outputs, 1);
      sort.rows.flush(sums, row_in(args_of(sort).out, row));
    }
  }

  void project(const HostSort& sort, std::int64_t first, std::int64_t last) const {
    const HostRows& rows = sort.rows;
    std::vector<float> input, sums(static_cast<std::size_t>(outputs));
    for (std::int64_t row = first; row < last; ++row) {
      if (!sort.has(row)) continue;
      input.assign(static_cast<std::size_t>(rows.width), 0);
      rows.add(input.data(), row_in(args_of(sort).weight, row), rows.width, 1);
      for (std::int64_t o = 0; o < outputs; ++o)
        sums.data()[o] = rows.dot(input.data(), row_in(args_of(sort).dense_weight, o));
      if (has_bias) rows.add(sums.data(), sort.args.bias.data, outputs, 1);
      char* result = row_in(args_of(sort).out, sort.bags[sort.begin(row)]);
      rows.flush(sums, result);
      for (unsigned at = sort.begin(row) + 1; at < sort.ends[row]; ++at)
        std::copy_n(result, outputs * element::bytes(rows.dtype), row_in(args_of(sort).out, sort.bags[at]));
    }
  }

  void gather_gradients(const HostSort& sort, std::int64_t first, std::int64_t last) const {
    for (std::int64_t row = first; row < last; ++row) {
      if (!sort.has(row)) continue;
      std::fill_n(gathered(sort, row), outputs, 0.0F);
      sort.gather_gradient(row, gathered(sort, row), outputs);
    }
  }

  void differentiate_layer(const HostSort& sort, std::int64_t first, std::int64_t last) const {
    const HostRows& rows = sort.rows;
    std::vector sums(static_cast<std::size_t>(last - first),
                     std::vector<float>(static_cast<std::size_t>(rows.width)));
    for (std::int64_t row = 0; row < rows.inputs; ++row) {
      for (std::int64_t o = first; o < last && sort.has(row); ++o)
        rows.add(sums.data()[o - first].data(), row_in(args_of(sort).weight, row), rows.width,
                 gathered(sort, row)[o]);
    }
    for (std::int64_t o = first; o < last; ++o)
      rows.flush(sums.data()[o - first], row_in(args_of(sort).grad_dense_weight, o));
    if (!has_bias) return;
    const std::int64_t skipped = first * element::bytes(rows.dtype);
    std::vector<float> bias(sums.size());
    for (std::int64_t row = 0; row < sort.args.rows; ++row)
      rows.add(bias.data(), row_in(args_of(sort).grad_out, row) + skipped, last - first, 1);
    rows.flush(bias, elements<char>(sort.args.grad_bias) + skipped);
  }

  void differentiate_table(const HostSort& sort, std::int64_t first, std::int64_t last) const {
    sort.write_gradient(first, last, [&](std::int64_t row, float* sums) {
      for (std::int64_t o = 0; o < outputs; ++o)
        sort.rows.add(sums, row_in(args_of(sort).dense_weight, o), sort.rows.width, gathered(sort, row)[o]);
    });
  }
};

class CpuDistinct final : public HostFamily {
 public:
  std::string_view name() const override { return "cpu_distinct"; }
  bool serves(const Operation& operation) const override {
    return &operation == &embedding_linear_operation();
  }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    const LookupProblem& problem = target.problem;
    const Layer layer{problem.outputs, problem.bias};
    HostPlan host(problem, config);
    const auto add = [&](std::optional<std::int64_t> count, auto loop) {
      host.add_loop(count, [=](const HostRows& rows, const LookupArgs& args, std::int64_t first,
                               std::int64_t last) { (layer.*loop)(HostSort{rows, args}, first, last); });
    };
    host.add_sort();
    if (problem.direction == Direction::forward) {
      add({}, &Layer::write_biases);
      add(problem.inputs, &Layer::project);
      return host.plan;
    }
    host.plan.reserve_staging(ARGS_FIELD(EmbeddingLinearArgs, output_side), {0, 4 * layer.outputs});
    add(problem.inputs, &Layer::gather_gradients);
    add(layer.outputs, &Layer::differentiate_layer);
    if (problem.gradient != TableGradient::none) add(problem.inputs, &Layer::differentiate_table);
    return host.plan;
  }
};

}  // namespace

const Family& cpu_distinct_family() {
  static const CpuDistinct family;
  return family;
}

}  // namespace sparsesmith
