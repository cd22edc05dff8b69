#include "kernels/prepared_table/operation.hpp"

#include "kernels/embedding/reference.hpp"
#include "kernels/embedding/slots.h"
#include "kernels/prepared_table/ranking.hpp"

namespace sparsesmith {
namespace {

class PreparedTable final : public LookupOperation {
 public:
  Example example(const Problem& problem, const IndexRows& indices, ExampleOptions options) const override {
    const LookupReference reference(problem, indices, options.seed);
    Example example = reference.begin_example();
    example.outputs.push_back(reference.pooled());
    const std::int64_t hot_rows = problem.embedding.tiered ? problem.inputs / 10 : problem.inputs;
    const std::vector<unsigned> places =
        places_by_frequency(count_lookups(indices.entries(), problem.inputs), hot_rows);
    std::ranges::copy(places,
                      example.inputs.emplace_back(slot::row_places, problem.inputs, 1).row<unsigned>(0));
    if (!problem.embedding.tiered) {
      example.inputs.push_back(reference.weight());
      return example;
    }
    HostTensor hot(slot::weight, hot_rows, problem.width),
        cold(slot::cold_rows, problem.inputs - hot_rows, problem.width);
    hot.typed = cold.typed = true;
    for (unsigned row = 0; row < places.size(); ++row)
      std::copy_n(reference.weight().row(row), problem.width,
                  (places[row] < cold_place ? hot : cold).row(places[row] & ~cold_place));
    example.inputs.insert(example.inputs.end(),
                          {hot, cold, {slot::recent, 1, indices.rows()}, {slot::tallies, 1, 2, 8}});
    return example;
  }
};

}  // namespace

const Operation& prepared_table_operation() {
  static const PreparedTable operation;
  return operation;
}

}  // namespace sparsesmith
