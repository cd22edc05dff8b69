#include "kernels/common/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/elements.h"
#include "core/parallel.hpp"
#include "kernels/common/slots.h"

namespace sparsesmith {
namespace {

template <class Index>
void write_padded(const Problem& problem, const IndexRows& indices, int view, const HostTensor& tensor) {
  for (std::int64_t r = 0; r < tensor.rows; ++r) {
    const auto row = indices.row(r * problem.views() + view);
    Index* const first = tensor.row<Index>(r);
    Index* end = std::copy(row.begin(), row.end(), first);
    if (end != first + tensor.columns) *end++ = -1;
    std::fill(end, first + tensor.columns, static_cast<Index>(r % 2 == 0 ? -1 : r % problem.inputs));
  }
}

}  // namespace

void fill_uniform(HostTensor& tensor, std::uint64_t seed, double bound, double grid) {
  constexpr std::int64_t piece = 1 << 16;
  const std::int64_t count = tensor.rows * tensor.columns;
  const auto steps = static_cast<std::int64_t>(grid > 0 ? bound / grid : 0);
  float* data = tensor.row(0);
  parallel_for(ceil_div(count, piece), usable_cores(), [&](std::int64_t task) {
    Random random(seed, static_cast<std::uint64_t>(task * max_slots + tensor.slot));
    for (std::int64_t i = task * piece; i < std::min(count, (task + 1) * piece); ++i) {
      const double unit = random.uniform();
      const auto step = static_cast<std::int64_t>(unit * static_cast<double>(2 * steps + 1)) - steps;
      data[i] = static_cast<float>(grid > 0 ? static_cast<double>(step) * grid : (2 * unit - 1) * bound);
    }
  });
}

Expectation make_expectation(std::string name, Direction direction, int slot, std::int64_t rows,
                             std::int64_t columns, bool strided) {
  Expectation output{std::move(name), direction, {slot, rows, columns}, {slot, rows, columns}};
  output.value.strided = strided;
  output.value.typed = true;
  return output;
}

void fill_as(DataType type, HostTensor& tensor, std::uint64_t seed, double bound, double grid) {
  tensor.typed = true;
  fill_uniform(tensor, seed, bound, grid);
  if (type == DataType::float32) return;
  parallel_for(tensor.rows, usable_cores(), [&, format = static_cast<int>(type)](std::int64_t r) {
    for (float& value : std::span(tensor.row(r), static_cast<std::size_t>(tensor.columns)))
      value = element::widen(format, element::narrow(format, value));
  });
}

double relative_tolerance(int repeats) {
  // Rounding errors mostly cancel. Those of adding one number m times over do not: they grow as m times
  // the sum, where the magnitude grows only as m.
  return std::max(8.0, 2.0 * repeats) * std::numeric_limits<float>::epsilon();
}

void expect_within(const Expectation& output, std::int64_t row, std::int64_t column, Exact exact,
                   double relative, DataType type) {
  output.value.row(row)[column] = static_cast<float>(exact.value);
  double tolerance = relative * exact.magnitude;
  if (type != DataType::float32 && exact.magnitude > 0) {
    const bool half = type == DataType::float16;
    tolerance += half ? 0x1p-10 * std::max(std::abs(exact.value), 0x1p-14) : 0x1p-7 * std::abs(exact.value);
  }
  output.tolerance.row(row)[column] = static_cast<float>(tolerance);
}

std::vector<HostTensor> padded_indices(const Problem& problem, const IndexRows& indices) {
  const bool wide = problem.index_type == IndexType::int64;
  std::vector<HostTensor> tensors;
  for (int view = 0; view < problem.views(); ++view) {
    tensors.emplace_back(slot::indices + view, indices.rows() / problem.views(), problem.max_active,
                         wide ? 8 : 4);
    (wide ? write_padded<std::int64_t> : write_padded<std::int32_t>)(problem, indices, view, tensors.back());
  }
  return tensors;
}

TableReference::TableReference(const Problem& problem, const IndexRows& indices, ExampleOptions options,
                               bool on_grid)
    : problem_(problem),
      seed_(options.seed),
      indices_(indices),
      weight_(slot::weight, problem.inputs, problem.width),
      bias_(slot::bias, 1, problem.width),
      values_(slot::values, problem.values ? indices.rows() : 0, problem.max_active),
      grad_weight_(make_expectation("grad_weight", Direction::backward, slot::grad_weight, problem.inputs,
                                    problem.width, true)),
      grad_bias_(
          make_expectation("grad_bias", Direction::backward, slot::grad_bias, 1, problem.width, false)),
      place_(static_cast<std::size_t>(problem.inputs), -1) {
  // Sums then spread over both bounds of an activation that ends at 1.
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

  std::vector<std::pair<std::int64_t, int>> repeats;  // The last row that named a feature, and how often.
  int most_repeats = 1;
  for (std::int64_t row = 0; row < indices.rows(); ++row) {
    for (const std::int32_t feature : indices.row(row)) {
      std::int32_t& place = place_[static_cast<std::size_t>(feature)];
      if (place < 0) {
        place = static_cast<std::int32_t>(touched_.size());
        touched_.push_back(feature);
        repeats.emplace_back(row, 0);
      }
      auto& [last_row, count] = repeats[static_cast<std::size_t>(place)];
      count = last_row == row ? count + 1 : 1;
      last_row = row;
      most_repeats = std::max(most_repeats, count);
    }
  }
  relative_tolerance_ = relative_tolerance(most_repeats);
}

double TableReference::value_at(std::int64_t row, std::size_t position) const {
  return problem_.values ? values_.row(row)[position] : 1.0;
}

void TableReference::add_to(Example& example) const {
  if (composed_) return composed_->add_to(example, grad_weight_, grad_bias_);
  example.inputs.push_back(weight_);
  example.outputs.push_back(grad_weight_);
  if (problem_.values) example.inputs.push_back(values_);
  if (problem_.bias) {
    example.inputs.push_back(bias_);
    example.outputs.push_back(grad_bias_);
  }
}

TableReference::Columns::Columns(const TableReference& table, std::vector<std::int64_t> columns)
    : table_(table),
      columns_(std::move(columns)),
      weights_(table.touched_.size()),
      gradients_(table.touched_.size()) {
  for (std::size_t place = 0; place < weights_.size(); ++place) {
    const float* row = table.weight_.row(table.touched_[place]);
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
        weights_[static_cast<std::size_t>(table_.place_[static_cast<std::size_t>(features[k])])];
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
    add_to(gradients_[static_cast<std::size_t>(table_.place_[static_cast<std::size_t>(features[k])])],
           table_.value_at(row, k));
  }
}

void TableReference::Columns::finish() const {
  for (std::size_t c = 0; c < columns_.size(); ++c)
    table_.expect(table_.grad_bias_, 0, columns_[c], bias_gradient_[c]);
  for (std::size_t place = 0; place < gradients_.size(); ++place) {
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      table_.expect(table_.grad_weight_, table_.touched_[place], columns_[c], gradients_[place][c]);
    }
  }
}

}  // namespace sparsesmith
