// What the float64 references of the sparse layers share. None of it is used by a kernel.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/operation.hpp"
#include "kernels/composed_transformer/reference.hpp"

namespace sparsesmith {

/// Fills `tensor` with seeded values in [-bound, bound]: multiples of `grid`, unless that is 0.
void fill_uniform(HostTensor& tensor, std::uint64_t seed, double bound, double grid = 0);

Expectation make_expectation(std::string name, Direction direction, int slot, std::int64_t rows,
                             std::int64_t columns, bool strided);

/// A float64 result, and the sum of the magnitudes of its terms.
struct Exact {
  double value = 0;
  double magnitude = 0;
};

/// As `fill_uniform`, with values that `type` holds.
void fill_as(DataType type, HostTensor& tensor, std::uint64_t seed, double bound, double grid = 0);

/// The error allowed to a float32 sum, over its magnitude, where one term may stand in it `repeats` times.
double relative_tolerance(int repeats);

/// Allows `relative` times the magnitude, and one rounding to a 16-bit type.
void expect_within(const Expectation& output, std::int64_t row, std::int64_t column, Exact exact,
                   double relative, DataType type);

/// The index tensors of a sparse layer, padded with -1 and then with stale indices that must be ignored.
std::vector<HostTensor> padded_indices(const Problem& problem, const IndexRows& indices);

/// The table, bias and values of an example, and the expected gradients of the first two.
class TableReference {
 public:
  static constexpr int block = 16;
  using Block = std::array<Exact, block>;

  /// With `on_grid`, every sum is exact in float32, so that no rounding can cross an activation's bound.
  TableReference(const Problem& problem, const IndexRows& indices, ExampleOptions options, bool on_grid);

  void fill_typed(HostTensor& tensor, double bound, double grid = 0) const {
    fill_as(problem_.dtype, tensor, seed_, bound, grid);
  }

  /// Works on up to `block` columns. Objects with different columns may be used from different threads.
  class Columns {
   public:
    Columns(const TableReference& table, std::vector<std::int64_t> columns);
    Block sum(std::int64_t row) const;
    void scatter(std::int64_t row, const Block& gradient);
    /// Writes these columns of the expected gradients.
    void finish() const;

   private:
    const TableReference& table_;
    std::vector<std::int64_t> columns_;
    std::vector<std::array<float, block>> weights_;
    std::vector<Block> gradients_;
    Block bias_{}, bias_gradient_{};
  };

  void expect(const Expectation& output, std::int64_t row, std::int64_t column, Exact exact) const {
    expect_within(output, row, column, exact, relative_tolerance_, problem_.dtype);
  }

  void add_to(Example& example) const;

 private:
  double value_at(std::int64_t row, std::size_t position) const;

  Problem problem_;
  std::uint64_t seed_;
  std::optional<ComposedReference> composed_;
  const IndexRows& indices_;
  HostTensor weight_, bias_, values_;
  Expectation grad_weight_, grad_bias_;
  std::vector<std::int32_t> touched_;  ///< The table rows in use,
  std::vector<std::int32_t> place_;    ///< and each one's position among them.
  double relative_tolerance_ = 0;
};

}  // namespace sparsesmith
