// Lookups or bags from a table that src/serving holds. docs/embeddings.md has the contract.
#include "kernels/embedding/lookup/lookup_operation.hpp"
#include "kernels/embedding/prepared_table/args.h"
#include "kernels/embedding/prepared_table/ranking.hpp"
#include "kernels/embedding/reference/reference.hpp"

namespace sparsesmith {
namespace {

class PreparedTable final : public LookupOperation {
 public:
  PreparedTable()
      : LookupOperation("prepared-table",
                        ARGS_TYPE(PreparedTableArgs, "kernels/embedding/prepared_table/args.h"),
                        {.bags = true, .served = true}) {}

  ContractCases contract_cases() const override {
    return {.small = {{"prepared_bags",
                       "inputs=60 width=72 max_active=4 pooling=mean offsets=1 dtype=float16", 21},
                      {"tiered_rows", "inputs=60 width=6 max_active=1 tiered=1 index=int32", 50}},
            .large = {{"prepared_rows", "inputs=700 width=131 max_active=1 dtype=bfloat16 index=int32", 500},
                      {"prepared_weighted",
                       "inputs=3000 width=128 max_active=32 pooling=sum values=1 index=int32", 300},
                      {"tiered_bags", "inputs=3000 width=128 max_active=32 pooling=sum tiered=1", 300}}};
  }

  Example example(const LookupProblem& problem, const IndexRows& indices,
                  ExampleOptions options) const override {
    const LookupReference reference(problem, indices, options.seed);
    Example example = reference.begin_example();
    example.outputs.push_back(reference.pooled());
    const std::int64_t hot_rows = problem.tiered ? problem.inputs / 10 : problem.inputs;
    const std::vector<unsigned> places =
        places_by_frequency(count_lookups(indices.entries(), problem.inputs), hot_rows);
    std::ranges::copy(places, example.inputs.tensors
                                  .emplace_back(ARGS_FIELD(PreparedTableArgs, row_places), problem.inputs, 1)
                                  .row<unsigned>(0));
    if (!problem.tiered) {
      example.inputs.tensors.push_back(reference.weight());
      return example;
    }
    HostTensor hot(ARGS_FIELD(LookupArgs, weight), hot_rows, problem.width),
        cold(ARGS_FIELD(PreparedTableArgs, cold_rows), problem.inputs - hot_rows, problem.width);
    hot.typed = cold.typed = true;
    for (unsigned row = 0; row < places.size(); ++row)
      std::copy_n(reference.weight().row(row), problem.width,
                  (places[row] < cold_place ? hot : cold).row(places[row] & ~cold_place));
    example.inputs.tensors.insert(example.inputs.tensors.end(),
                                  {hot,
                                   cold,
                                   {ARGS_FIELD(PreparedTableArgs, recent), 1, indices.rows()},
                                   {ARGS_FIELD(PreparedTableArgs, tallies), 1, 2, 8}});
    return example;
  }
};

}  // namespace

DEFINE_OPERATION(PreparedTable, prepared_table)

}  // namespace sparsesmith
