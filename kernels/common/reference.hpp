// What the float64 references share. None of it is used by a kernel.
#pragma once

#include <cstdint>

#include "core/operation.hpp"
#include "kernels/common/exact.h"

namespace sparsesmith {

/// Fills `tensor` with seeded values in [-bound, bound]: multiples of `grid`, unless that is 0.
void fill_uniform(const HostTensor& tensor, std::uint64_t seed, double bound, double grid = 0,
                  Workshop& workshop = Workshop::on_host());

Expectation make_expectation(std::string name, Direction direction, Field<Tensor> field, std::int64_t rows,
                             std::int64_t columns, bool strided);

/// As `fill_uniform`, with values that `type` holds.
void fill_as(DataType type, HostTensor& tensor, std::uint64_t seed, double bound, double grid = 0,
             Workshop& workshop = Workshop::on_host());

/// The error allowed to a float32 sum, over its magnitude, where one term may stand in it `repeats` times.
double relative_tolerance(int repeats);

/// Gives the output's arrays to a plain kernel.
Expected expected_in(Workshop& workshop, const Expectation& output, double relative, DataType type);

/// Sets one element on the host, as `Expected::set` does.
void expect_within(const Expectation& output, std::int64_t row, std::int64_t column, Exact exact,
                   double relative, DataType type);

}  // namespace sparsesmith
