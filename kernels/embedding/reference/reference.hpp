// What the float64 references of the embedding operations share.
#pragma once

#include <span>

#include "kernels/common/reference.hpp"
#include "kernels/embedding/lookup/problem.hpp"

namespace sparsesmith {

/// A batch as a caller would pass it. Bags of a fixed length are filled up with the padding row.
struct Lookups {
  Lookups(const LookupProblem& problem, const IndexRows& rows);

  int padding_index;
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> starts{0};  ///< Where each bag starts, and where the last ends.
};

HostTensor integer_tensor(IndexType type, Field<Tensor> field, std::span<const std::int64_t> numbers);

/// Gives an int64 output of backward, with room for `capacity` numbers.
Expectation exact_integers(std::string name, Field<Tensor> field, std::span<const std::int64_t> numbers,
                           std::int64_t capacity);

/// Adds the outputs of the table's gradient, in the problem's form, and gives the one that is still to be
/// filled.
std::optional<Expectation> add_table_gradient(Example& example, const LookupProblem& problem,
                                              std::int64_t rows, std::span<const std::int64_t> distinct);

/// The example of a lookup whose per-sample weights get no gradient, made by plain kernels.
Example lookup_example_on_device(const LookupProblem& problem, const IndexRows& rows, ExampleOptions options);

/// A row of float64 sums.
class ExactRow {
 public:
  explicit ExactRow(std::int64_t columns)
      : values_(static_cast<std::size_t>(columns)), magnitudes_(values_) {}

  void add(const float* row, Exact factor);
  Exact operator[](std::int64_t column) const {
    return {values_[static_cast<std::size_t>(column)], magnitudes_[static_cast<std::size_t>(column)]};
  }

 private:
  std::vector<double> values_, magnitudes_;
};

class LookupReference {
 public:
  /// The table's weights are multiples of `grid`, unless that is 0.
  LookupReference(const LookupProblem& problem, const IndexRows& rows, std::uint64_t seed, double grid = 0);

  const HostTensor& weight() const { return weight_; }
  const Lookups& lookups() const { return lookups_; }
  /// The table rows that get a gradient, in rising order.
  const std::vector<std::int64_t>& distinct() const { return distinct_; }
  std::span<const std::int64_t> entries_of(std::int64_t place) const;
  double relative() const { return relative_; }

  /// An example with the per-sample weights and the padding row, but without the table.
  Example begin_example() const;
  void expect(const Expectation& output, std::int64_t row, const ExactRow& sums) const;

  Expectation pooled() const;
  /// The sum of `grad_out` over the entries of one of the distinct rows.
  ExactRow gathered_gradient(const HostTensor& grad_out, std::int64_t place) const;
  Expectation values_gradient(const HostTensor& grad_out) const;

  /// Adds the outputs of backward, which `expect_gradient` then fills.
  void add_gradient(Example& example);
  void expect_gradient(std::int64_t place, const ExactRow& sums) const;

 private:
  bool counts(std::int64_t entry) const;
  double scale_of(std::int64_t entry) const;

  LookupProblem problem_;
  std::int64_t rows_;
  Lookups lookups_;
  HostTensor weight_, values_;
  std::vector<std::int64_t> bags_, bag_sizes_, sorted_, segment_starts_, distinct_;
  std::optional<Expectation> grad_weight_;
  double relative_ = 0;
};

}  // namespace sparsesmith
