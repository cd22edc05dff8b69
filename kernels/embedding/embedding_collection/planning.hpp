// Pieces of spaces and plans that a collection's families share.
#pragma once

#include "kernels/embedding/embedding_collection/problem.hpp"
#include "kernels/sorts/radix_plan.hpp"

namespace sparsesmith {

using CollectionTarget = TargetOf<CollectionProblem>;

/// No constant depends on the tables' rows or number, so that collections share compiled kernels.
inline Kernel collection_kernel(const CollectionProblem& problem, std::string name, std::string header,
                                int threads, const Constants& more = {}) {
  const Constants shape{{"out_type", problem.out_type()},
                        {"index_bytes", problem.index_bytes()},
                        {"pooling", static_cast<int>(problem.pooling)},
                        {"has_values", problem.values}};
  Kernel kernel = make_kernel(problem, std::move(name), std::move(header), threads, shape + more);
  if (problem.direction == Direction::backward)
    kernel.constants.emplace_back("rule", static_cast<int>(problem.rule));
  return kernel;
}

/// Adds `lanes` and `chunks`, for a group whose lanes each take so many vectors of a row at once.
inline void add_group_choices(Space& space, const CollectionProblem& problem, int vector) {
  const int vectors = covering_power_of_two(problem.shapes().widest / vector);
  space.numbers("lanes", powers_of_two(2, std::min(32, vectors)))
      .numbers("chunks", powers_of_two(1, std::min(4, vectors / 2)));
}

/// The traffic of a kernel that moves a row for each entry, and holds `floats` for each load in flight.
inline Traffic row_traffic(const CollectionProblem& problem, const Config& config, int floats) {
  const auto bytes =
      static_cast<double>(problem.most_rows() * problem.shapes().columns * problem.element_bytes());
  int held = floats;
  for (const char* factor : {"in_flight", "chunks", "bags"})
    held *= config.values().contains(factor) ? config.number(factor) : 1;
  const double moved = bytes * problem.bag_length;
  return {.memory = bytes, .l2 = moved, .on_chip = moved, .registers = 32 + held};
}

}  // namespace sparsesmith
