// What the float64 references of the NNUE layers share. None of it is used by a kernel.
#pragma once

#include <array>

#include "kernels/common/exact_table.hpp"
#include "kernels/nnue/composed_transformer/reference.hpp"

namespace sparsesmith {

/// The table, bias and values of an example, and the expected gradients of the first two.
class TableReference {
 public:
  static constexpr int block = 16;
  using Block = std::array<Exact, block>;

  /// With `on_grid`, every sum is exact in float32, so that no rounding can cross an activation's bound.
  TableReference(const LayerProblem& problem, const IndexRows& indices, ExampleOptions options, bool on_grid);

  /// Stockfish clamps rounded sums at 255 steps, which lets the saved factors be bytes.
  float max_activation() const { return problem_.rounding == Rounding::binary ? 255.0F / 256 : 1; }
  ExactActivation activation() const { return exact_activation(problem_.activation, max_activation()); }

  void fill_typed(HostTensor& tensor, double bound, double grid = 0) const {
    fill_as(problem_.dtype, tensor, seed_, bound, grid, workshop_);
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

  /// These three do on a device what `Columns` and `expect` do on the host. The operation's own plain kernel
  /// runs between `begin_on_device` and `finish_on_device`.
  ExactTableArgs begin_on_device() const;
  void finish_on_device(const ExactTableArgs& table) const;
  Expected expected(const Expectation& output) const {
    return expected_in(workshop_, output, relative_tolerance_, problem_.dtype);
  }

  void add_to(Example& example) const;

 private:
  double value_at(std::int64_t row, std::size_t position) const;

  LayerProblem problem_;
  std::uint64_t seed_;
  Workshop& workshop_;
  std::optional<ComposedReference> composed_;
  const IndexRows& indices_;
  HostTensor weight_, bias_, values_;
  Expectation grad_weight_, grad_bias_;
  TouchedRows touched_;
  double relative_tolerance_;
};

}  // namespace sparsesmith
