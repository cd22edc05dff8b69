#include "kernels/common/reference.hpp"

#include <algorithm>
#include <limits>

namespace sparsesmith {

namespace {

void fill(DataType type, const HostTensor& tensor, std::uint64_t seed, double bound, double grid,
          Workshop& workshop) {
  const NoiseArgs args{{},   workshop.write(tensor), Random(seed, tensor.field.offset).next(), bound,
                       grid, static_cast<int>(type)};
  workshop.run(ARGS_TYPE(NoiseArgs, "kernels/common/exact.h"), args, tensor.rows * tensor.columns);
}

}  // namespace

void fill_uniform(const HostTensor& tensor, std::uint64_t seed, double bound, double grid,
                  Workshop& workshop) {
  fill(DataType::float32, tensor, seed, bound, grid, workshop);
}

Expectation make_expectation(std::string name, Direction direction, Field<Tensor> field, std::int64_t rows,
                             std::int64_t columns, bool strided) {
  Expectation output{std::move(name), direction, {field, rows, columns}, {field, rows, columns}};
  output.value.strided = strided;
  output.value.typed = true;
  return output;
}

void fill_as(DataType type, HostTensor& tensor, std::uint64_t seed, double bound, double grid,
             Workshop& workshop) {
  tensor.typed = true;
  fill(type, tensor, seed, bound, grid, workshop);
}

double relative_tolerance(int repeats) {
  // Rounding errors mostly cancel. Those of adding one number m times over do not: they grow as m times
  // the sum, where the magnitude grows only as m.
  return std::max(8.0, 2.0 * repeats) * std::numeric_limits<float>::epsilon();
}

void expect_within(const Expectation& output, std::int64_t row, std::int64_t column, Exact exact,
                   double relative, DataType type) {
  Expected{output.value.row(row), output.tolerance.row(row), relative, static_cast<int>(type)}.set(column,
                                                                                                   exact);
}

Expected expected_in(Workshop& workshop, const Expectation& output, double relative, DataType type) {
  return {workshop.write(output.value), workshop.write(output.tolerance), relative, static_cast<int>(type)};
}

}  // namespace sparsesmith
