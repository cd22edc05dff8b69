#include "kernels/nnue/layer/reference.hpp"

#include <algorithm>
#include <cmath>

namespace sparsesmith {

TableReference::TableReference(const LayerProblem& problem, const IndexRows& indices, ExampleOptions options,
                               bool on_grid)
    : problem_(problem),
      seed_(options.seed),
      workshop_(options.workshop),
      indices_(indices),
      weight_(ARGS_FIELD(LayerArgs, weight), problem.inputs, problem.width),
      bias_(ARGS_FIELD(LayerArgs, bias), 1, problem.width),
      values_(ARGS_FIELD(LayerArgs, values), problem.values ? indices.rows() : 0, problem.max_active),
      grad_weight_(make_expectation("grad_weight", Direction::backward, ARGS_FIELD(LayerArgs, grad_weight),
                                    problem.inputs, problem.width, true)),
      grad_bias_(make_expectation("grad_bias", Direction::backward, ARGS_FIELD(LayerArgs, grad_bias), 1,
                                  problem.width, false)),
      touched_(indices, problem.inputs),
      relative_tolerance_(relative_tolerance(touched_.most_repeats)) {
  // With weights of this size, the sums fall on both sides of each bound of an activation that ends at 1.
  const double mean_length =
      static_cast<double>(indices.entries().size()) / std::max(1.0, static_cast<double>(indices.rows()));
  const double bound = std::max(1.0 / 64, 1 / std::sqrt(std::max(1.0, mean_length)));
  weight_.strided = true;
  if (problem.is_composed()) {
    composed_.emplace(problem, indices, options, bound, weight_, bias_);
  } else {
    fill_typed(weight_, bound, on_grid ? 1.0 / 256 : 0);
    fill_typed(bias_, 0.5, on_grid ? 1.0 / 256 : 0);
  }
  fill_uniform(values_, seed_, 2, on_grid ? 0.25 : 0);
}

ExactTableArgs TableReference::begin_on_device() const {
  std::vector<double> scales;
  for (std::int64_t row = 0; problem_.values && row < indices_.rows(); ++row)
    scales.insert(scales.end(), values_.row(row), values_.row(row) + indices_.row(row).size());
  return exact_table(workshop_, indices_, touched_, weight_, problem_.bias ? &bias_ : nullptr, scales);
}

void TableReference::finish_on_device(const ExactTableArgs& table) const {
  run_exact_gradients(workshop_, {table, workshop_.read(std::span(touched_.rows)), expected(grad_weight_),
                                  expected(grad_bias_)});
}

double TableReference::value_at(std::int64_t row, std::size_t position) const {
  return problem_.values ? values_.row(row)[position] : 1.0;
}

void TableReference::add_to(Example& example) const {
  example.inputs.set(ARGS_FIELD(LayerArgs, max_activation), max_activation());
  if (composed_) return composed_->add_to(example, grad_weight_, grad_bias_, touched_.rows);
  example.inputs.tensors.push_back(weight_);
  example.outputs.push_back(grad_weight_);
  if (problem_.values) example.inputs.tensors.push_back(values_);
  if (problem_.bias) {
    example.inputs.tensors.push_back(bias_);
    example.outputs.push_back(grad_bias_);
  }
}

TableReference::Columns::Columns(const TableReference& table, std::vector<std::int64_t> columns)
    : table_(table),
      columns_(std::move(columns)),
      weights_(table.touched_.rows.size()),
      gradients_(table.touched_.rows.size()) {
  for (std::size_t place = 0; place < weights_.size(); ++place) {
    const float* row = table.weight_.row(table.touched_.rows[place]);
    for (std::size_t c = 0; c < columns_.size(); ++c) weights_[place][c] = row[columns_[c]];
  }
  for (std::size_t c = 0; c < columns_.size() && table.problem_.bias; ++c) {
    const double bias = table.bias_.row(0)[columns_[c]];
    bias_[c] = {bias, std::abs(bias)};
  }
}

TableReference::Block TableReference::Columns::sum(std::int64_t row) const {
  Block sums = bias_;
  const auto features = table_.indices_.row(row);
  for (std::size_t k = 0; k < features.size(); ++k) {
    const auto& weights =
        weights_[static_cast<std::size_t>(table_.touched_.places[static_cast<std::size_t>(features[k])])];
    const double value = table_.value_at(row, k);
    for (std::size_t c = 0; c < block; ++c) {
      sums[c].value += value * weights[c];
      sums[c].magnitude += std::abs(value * weights[c]);
    }
  }
  return sums;
}

void TableReference::Columns::scatter(std::int64_t row, const Block& gradient) {
  const auto add_to = [terms = gradient](Block& sums, double value) {
    for (std::size_t c = 0; c < block; ++c) {
      sums[c].value += value * terms[c].value;
      sums[c].magnitude += std::abs(value) * terms[c].magnitude;
    }
  };
  add_to(bias_gradient_, 1);
  const auto features = table_.indices_.row(row);
  for (std::size_t k = 0; k < features.size(); ++k) {
    add_to(
        gradients_[static_cast<std::size_t>(table_.touched_.places[static_cast<std::size_t>(features[k])])],
        table_.value_at(row, k));
  }
}

void TableReference::Columns::finish() const {
  for (std::size_t c = 0; c < columns_.size(); ++c)
    table_.expect(table_.grad_bias_, 0, columns_[c], bias_gradient_[c]);
  for (std::size_t place = 0; place < gradients_.size(); ++place) {
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      table_.expect(table_.grad_weight_, table_.touched_.rows[place], columns_[c], gradients_[place][c]);
    }
  }
}

}  // namespace sparsesmith
