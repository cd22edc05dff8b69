#include "kernels/nnue/planning/traffic.hpp"

#include <algorithm>

#include "kernels/nnue/planning/planning.hpp"

namespace sparsesmith {

double batch_bytes(const LayerProblem& problem) {
  return 4 * static_cast<double>(problem.most_rows() * problem.width);
}

double table_bytes(const LayerProblem& problem) {
  return 4 * static_cast<double>(problem.inputs * problem.width);
}

double gathered_bytes(const LayerProblem& problem) {
  const auto slots = static_cast<double>(problem.max_active);
  return batch_bytes(problem) * std::min(0.65 * slots, std::max(52.0, slots / 6));
}

double narrowness(const Config& config, int unit) {
  return std::max(1.0, unit / (4.0 * config.number("lanes") * config.number("vector")));
}

double shuffle_overhead(const Config& config, int vectors_per_chunk) {
  return 1 + 1.0 / (config.number("vector") * slice_chunks(config) * vectors_per_chunk);
}

Traffic gather_traffic(const LayerProblem& problem, const Config& config, double missed,
                       int vectors_per_chunk) {
  const double bytes =
      gathered_bytes(problem) * (config.is("table", "int16") ? 2 : problem.element_bytes()) / 4;
  const int floats_in_flight = config.number("in_flight") * slice_chunks(config) *
                               std::min(4, config.number("vector")) * vectors_per_chunk;
  return {.memory = batch_bytes(problem) + std::min(bytes, table_bytes(problem)) / 2,
          .l2 = bytes * missed * narrowness(config, 32),
          .on_chip = bytes * narrowness(config, 128) * shuffle_overhead(config, vectors_per_chunk),
          .registers = 24 + floats_in_flight};
}

}  // namespace sparsesmith
