#include "kernels/common/exact_table.hpp"

namespace sparsesmith {

TouchedRows::TouchedRows(const IndexRows& indices, std::int64_t table_rows, std::int64_t left_out)
    : places(static_cast<std::size_t>(table_rows)) {
  // Until the end, a table row's place counts its entries in the present index row, and is -1 after that row.
  for (std::int64_t r = 0; r < indices.rows(); ++r) {
    for (const std::int32_t row : indices.row(r)) {
      std::int32_t& count = places[static_cast<std::size_t>(row)];
      count = std::max(count, 0) + 1;
      if (row != left_out) most_repeats = std::max(most_repeats, count);
    }
    for (const std::int32_t row : indices.row(r)) places[static_cast<std::size_t>(row)] = -1;
  }
  for (std::int32_t row = 0; row < table_rows; ++row) {
    std::int32_t& place = places[static_cast<std::size_t>(row)];
    place = place == 0 || row == left_out ? -1 : static_cast<std::int32_t>(rows.size());
    if (place >= 0) rows.push_back(row);
  }
}

ExactTableArgs exact_table(Workshop& workshop, const IndexRows& indices, const TouchedRows& touched,
                           const HostTensor& weight, const HostTensor* bias, std::span<const double> scales) {
  const std::int64_t count = std::ssize(touched.rows);
  return {{},
          workshop.read(indices.starts()),
          workshop.read(indices.entries()),
          scales.empty() ? nullptr : workshop.read(scales),
          workshop.read(weight),
          bias == nullptr ? nullptr : workshop.read(*bias),
          weight.columns,
          workshop.read(std::span(touched.places)),
          workshop.write<Exact>(HostTensor({}, count + 1, weight.columns, sizeof(Exact))),
          count};
}

void run_exact_sums(Workshop& workshop, const ExactSumsArgs& args, std::int64_t rows) {
  workshop.run_on_device(ARGS_TYPE(ExactSumsArgs, "kernels/common/exact_table.cuh"), args, rows * args.width);
}

void run_exact_gradients(Workshop& workshop, const ExactGradientArgs& args) {
  workshop.run_on_device(ARGS_TYPE(ExactGradientArgs, "kernels/common/exact_table.cuh"), args,
                         (args.bias_place + 1) * args.width);
}

}  // namespace sparsesmith
