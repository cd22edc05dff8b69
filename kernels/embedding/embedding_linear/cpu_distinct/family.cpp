// Each distinct row goes through the layer once, in plain loops.
#include "kernels/embedding/embedding_linear/args.h"
#include "kernels/embedding/host/host_family.hpp"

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

  float* gathered(const HostSort& sort, std::int64_t place) const {
    return elements<float>(args_of(sort).output_side) + place * outputs;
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
    for (std::int64_t place = first; place < last; ++place) {
      input.assign(static_cast<std::size_t>(rows.width), 0);
      rows.add(input.data(), row_in(args_of(sort).weight, sort.row_at(place)), rows.width, 1);
      for (std::int64_t o = 0; o < outputs; ++o)
        sums.data()[o] = rows.dot(input.data(), row_in(args_of(sort).dense_weight, o));
      if (has_bias) rows.add(sums.data(), sort.args.bias.data, outputs, 1);
      char* result = row_in(args_of(sort).out, sort.origin_at(sort.starts[place]).bag);
      rows.flush(sums, result);
      for (unsigned at = sort.starts[place] + 1; at < sort.starts[place + 1]; ++at)
        std::copy_n(result, outputs * element::bytes(rows.dtype),
                    row_in(args_of(sort).out, sort.origin_at(at).bag));
    }
  }

  void gather_gradients(const HostSort& sort, std::int64_t first, std::int64_t last) const {
    for (std::int64_t place = first; place < last; ++place) {
      std::fill_n(gathered(sort, place), outputs, 0.0F);
      sort.gather_gradient(place, gathered(sort, place), outputs);
    }
  }

  void differentiate_layer(const HostSort& sort, std::int64_t first, std::int64_t last) const {
    const HostRows& rows = sort.rows;
    std::vector sums(static_cast<std::size_t>(last - first),
                     std::vector<float>(static_cast<std::size_t>(rows.width)));
    for (std::int64_t place = 0; place < sort.places(); ++place) {
      for (std::int64_t o = first; o < last; ++o)
        rows.add(sums.data()[o - first].data(), row_in(args_of(sort).weight, sort.row_at(place)), rows.width,
                 gathered(sort, place)[o]);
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
    sort.write_gradient(first, last, [&](std::int64_t place, float* sums) {
      for (std::int64_t o = 0; o < outputs; ++o)
        sort.rows.add(sums, row_in(args_of(sort).dense_weight, o), sort.rows.width, gathered(sort, place)[o]);
    });
  }
};

class CpuDistinct : public HostFamily {
 public:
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
      host.add_place_loop(std::bind_front(&Layer::project, layer));
      return host.plan;
    }
    host.plan.reserve_staging(ARGS_FIELD(EmbeddingLinearArgs, output_side), {0, 4 * layer.outputs});
    host.add_place_loop(std::bind_front(&Layer::gather_gradients, layer));
    add(layer.outputs, &Layer::differentiate_layer);
    if (problem.gradient != TableGradient::none)
      host.add_gradient_loop(std::bind_front(&Layer::differentiate_table, layer));
    return host.plan;
  }
};

}  // namespace

DEFINE_FAMILY(CpuDistinct, cpu_distinct)

}  // namespace sparsesmith
