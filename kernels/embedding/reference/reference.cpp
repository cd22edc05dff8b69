#include "kernels/embedding/reference/reference.hpp"

#include <algorithm>
#include <cmath>

#include "core/parallel.hpp"
#include "kernels/embedding/embedding_bag/args.h"

namespace sparsesmith {
namespace {

template <class T>
auto& at(T& items, std::int64_t index) {
  return items[static_cast<std::size_t>(index)];
}

}  // namespace

Expectation exact_integers(std::string name, Field<Tensor> field, std::span<const std::int64_t> numbers,
                           std::int64_t capacity) {
  Expectation output =
      Expectation::exactly(std::move(name), Direction::backward, HostTensor::of(field, numbers));
  output.capacity = capacity;
  return output;
}

HostTensor integer_tensor(IndexType type, Field<Tensor> field, std::span<const std::int64_t> numbers) {
  if (type == IndexType::int64) return HostTensor::of(field, numbers);
  return HostTensor::of<std::int32_t>(field, std::vector<std::int32_t>(numbers.begin(), numbers.end()));
}

std::optional<Expectation> add_table_gradient(Example& example, const LookupProblem& problem,
                                              std::int64_t rows, std::span<const std::int64_t> distinct) {
  if (problem.gradient == TableGradient::none) return std::nullopt;
  const bool sparse = problem.gradient == TableGradient::sparse;
  const std::int64_t count = std::ssize(distinct);
  Expectation gradient =
      make_expectation("grad_weight", Direction::backward, ARGS_FIELD(LookupArgs, grad_weight),
                       sparse ? count : problem.inputs, problem.width, true);
  gradient.capacity = std::min(problem.inputs, rows * problem.max_active);
  gradient.grows_with_batch = sparse;
  example.outputs.push_back(gradient);
  if (!sparse) return gradient;
  example.outputs.push_back(
      exact_integers("grad_rows", ARGS_FIELD(LookupArgs, grad_rows), distinct, gradient.capacity));
  example.outputs.back().grows_with_batch = true;
  example.outputs.push_back(
      exact_integers("grad_row_count", ARGS_FIELD(LookupArgs, grad_row_count), {&count, 1}, 1));
  return gradient;
}

Lookups::Lookups(const LookupProblem& problem, const IndexRows& rows)
    : padding_index(problem.outputs > 0 ? -1 : static_cast<int>(problem.inputs / 2)) {
  const std::int64_t room = rows.rows() * problem.max_active;
  std::int64_t length = problem.pooling == Pooling::none ? 1 : 0;
  for (std::int64_t r = 0; r < rows.rows(); ++r)
    length = std::max(length, std::min(std::ssize(rows.row(r)), problem.max_active));
  for (std::int64_t r = 0; r < rows.rows(); ++r) {
    const auto row = rows.row(r);
    const std::int64_t most = problem.offsets ? room - std::ssize(indices) : length;
    indices.insert(indices.end(), row.begin(), row.begin() + std::min(std::ssize(row), most));
    if (!problem.offsets)
      indices.resize(static_cast<std::size_t>((r + 1) * length),
                     problem.pooling == Pooling::none ? -1 - r % 3 : padding_index);
    starts.push_back(std::ssize(indices));
  }
  // A batch of odd size also gets a last offset, and then entries that are in no bag, so that both forms are
  // checked.
  if (problem.offsets && rows.rows() % 2 == 1)
    indices.resize(static_cast<std::size_t>(std::min(room, starts.back() + 3)), 0);
}

void ExactRow::add(const float* row, Exact factor) {
  for (std::size_t c = 0; c < values_.size(); ++c) {
    values_[c] += factor.value * row[c];
    magnitudes_[c] += factor.magnitude * std::abs(row[c]);
  }
}

LookupReference::LookupReference(const LookupProblem& problem, const IndexRows& rows, std::uint64_t seed,
                                 double grid)
    : problem_(problem),
      rows_(rows.rows()),
      lookups_(problem, rows),
      weight_(ARGS_FIELD(LookupArgs, weight), problem.inputs, problem.width),
      values_(ARGS_FIELD(LookupArgs, values), problem.values ? rows_ : 0, problem.max_active),
      bag_sizes_(static_cast<std::size_t>(rows_)) {
  weight_.strided = true;
  fill_as(problem.dtype, weight_, seed, 1, grid);
  fill_uniform(values_, seed, 2);
  std::vector<std::pair<std::int64_t, std::int64_t>> entries;
  for (std::int64_t bag = 0; bag < rows_; ++bag) {
    for (std::int64_t entry = at(lookups_.starts, bag); entry < at(lookups_.starts, bag + 1); ++entry) {
      bags_.push_back(bag);
      if (!counts(entry)) continue;
      ++at(bag_sizes_, bag);
      entries.emplace_back(at(lookups_.indices, entry), entry);
    }
  }
  std::ranges::sort(entries);
  int repeats = 0, most_repeats = 1;
  for (const auto& [row, entry] : entries) {
    const bool same_row = !distinct_.empty() && distinct_.back() == row;
    repeats = same_row && at(bags_, sorted_.back()) == at(bags_, entry) ? repeats + 1 : 1;
    most_repeats = std::max(most_repeats, repeats);
    if (!same_row) {
      distinct_.push_back(row);
      segment_starts_.push_back(std::ssize(sorted_));
    }
    sorted_.push_back(entry);
  }
  segment_starts_.push_back(std::ssize(sorted_));
  relative_ = relative_tolerance(most_repeats);
}

bool LookupReference::counts(std::int64_t entry) const {
  return at(lookups_.indices, entry) >= 0 && at(lookups_.indices, entry) != lookups_.padding_index;
}

double LookupReference::scale_of(std::int64_t entry) const {
  if (problem_.pooling == Pooling::mean) return 1 / static_cast<double>(at(bag_sizes_, at(bags_, entry)));
  return problem_.values ? values_.row(0)[entry] : 1.0;
}

std::span<const std::int64_t> LookupReference::entries_of(std::int64_t place) const {
  return {sorted_.begin() + at(segment_starts_, place), sorted_.begin() + at(segment_starts_, place + 1)};
}

Example LookupReference::begin_example() const {
  Example example;
  example.inputs.set(ARGS_FIELD(LookupArgs, padding_index), lookups_.padding_index);
  if (problem_.values) example.inputs.tensors.push_back(values_);
  return example;
}

void LookupReference::expect(const Expectation& output, std::int64_t row, const ExactRow& sums) const {
  for (std::int64_t c = 0; c < output.value.columns; ++c)
    expect_within(output, row, c, sums[c], relative_, problem_.dtype);
}

Expectation LookupReference::pooled() const {
  const Expectation out =
      make_expectation("out", Direction::forward, ARGS_FIELD(LookupArgs, out), rows_, problem_.width, true);
  parallel_for(rows_, usable_cores(), [&](std::int64_t bag) {
    if (problem_.pooling == Pooling::none) {
      // A plain lookup is a copy, of the padding row too.
      if (const std::int64_t row = at(lookups_.indices, bag); row >= 0)
        std::copy_n(weight_.row(row), problem_.width, out.value.row(bag));
      return;
    }
    ExactRow sums(problem_.width);
    for (std::int64_t entry = at(lookups_.starts, bag); entry < at(lookups_.starts, bag + 1); ++entry) {
      if (counts(entry))
        sums.add(weight_.row(at(lookups_.indices, entry)), {scale_of(entry), std::abs(scale_of(entry))});
    }
    expect(out, bag, sums);
  });
  return out;
}

ExactRow LookupReference::gathered_gradient(const HostTensor& grad_out, std::int64_t place) const {
  ExactRow sums(grad_out.columns);
  for (const std::int64_t entry : entries_of(place))
    sums.add(grad_out.row(at(bags_, entry)), {scale_of(entry), std::abs(scale_of(entry))});
  return sums;
}

Expectation LookupReference::values_gradient(const HostTensor& grad_out) const {
  Expectation output =
      make_expectation("grad_per_sample_weights", Direction::backward,
                       ARGS_FIELD(EmbeddingBagArgs, grad_values), std::ssize(lookups_.indices), 1, false);
  output.value.typed = false;
  output.capacity = rows_ * problem_.max_active;
  output.grows_with_batch = true;
  parallel_for(std::ssize(distinct_), usable_cores(), [&](std::int64_t place) {
    for (const std::int64_t entry : entries_of(place)) {
      Exact sum;
      for (std::int64_t c = 0; c < problem_.width; ++c) {
        const double term = double{weight_.row(at(distinct_, place))[c]} * grad_out.row(at(bags_, entry))[c];
        sum = {sum.value + term, sum.magnitude + std::abs(term)};
      }
      expect_within(output, entry, 0, sum, relative_tolerance(1), DataType::float32);
    }
  });
  return output;
}

void LookupReference::add_gradient(Example& example) {
  grad_weight_ = add_table_gradient(example, problem_, rows_, distinct_);
}

void LookupReference::expect_gradient(std::int64_t place, const ExactRow& sums) const {
  if (grad_weight_)
    expect(*grad_weight_, problem_.gradient == TableGradient::sparse ? place : at(distinct_, place), sums);
}

}  // namespace sparsesmith
