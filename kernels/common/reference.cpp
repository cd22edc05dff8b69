#include "kernels/common/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/elements.h"
#include "core/parallel.hpp"

namespace sparsesmith {

void fill_uniform(HostTensor& tensor, std::uint64_t seed, double bound, double grid) {
  constexpr std::int64_t piece = 1 << 16;
  const std::int64_t count = tensor.rows * tensor.columns;
  const auto steps = static_cast<std::int64_t>(grid > 0 ? bound / grid : 0);
  float* data = tensor.row(0);
  parallel_for(ceil_div(count, piece), usable_cores(), [&](std::int64_t task) {
    Random random(seed, static_cast<std::uint64_t>(task) << 16 | tensor.field.offset);
    for (std::int64_t i = task * piece; i < std::min(count, (task + 1) * piece); ++i) {
      const double unit = random.uniform();
      const auto step = static_cast<std::int64_t>(unit * static_cast<double>(2 * steps + 1)) - steps;
      data[i] = static_cast<float>(grid > 0 ? static_cast<double>(step) * grid : (2 * unit - 1) * bound);
    }
  });
}

Expectation make_expectation(std::string name, Direction direction, Field<Tensor> field, std::int64_t rows,
                             std::int64_t columns, bool strided) {
  Expectation output{std::move(name), direction, {field, rows, columns}, {field, rows, columns}};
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

}  // namespace sparsesmith
