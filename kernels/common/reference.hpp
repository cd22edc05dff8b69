// What the float64 references share. None of it is used by a kernel.
#pragma once

#include <cstdint>

#include "core/operation.hpp"

namespace sparsesmith {

/// Fills `tensor` with seeded values in [-bound, bound]: multiples of `grid`, unless that is 0.
void fill_uniform(HostTensor& tensor, std::uint64_t seed, double bound, double grid = 0);

Expectation make_expectation(std::string name, Direction direction, Field<Tensor> field, std::int64_t rows,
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

}  // namespace sparsesmith
