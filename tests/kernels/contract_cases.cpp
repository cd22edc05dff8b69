#include "core/registry.hpp"
#include "core/text.hpp"
#include "tests/kernels/contract.hpp"

namespace sparsesmith {

IndexRows ContractShape::indices() const {
  if (!problem.op->index_shape(problem))
    return problem.op->generate_records(batch * problem.rows_per_item(), 1);
  const IndexShape shape = problem.op->index_shape(problem).value();
  Random random(static_cast<std::uint64_t>(shape.table_width));
  const auto slots = static_cast<std::size_t>(shape.row_length),
             inputs = static_cast<std::size_t>(shape.table_rows);
  const std::size_t longest = shape.length_is_mean ? 2 * slots : slots;
  IndexRows rows;
  for (std::int64_t r = 0; r < batch * problem.rows_per_item(); ++r) {
    // Full, empty and ragged rows, with hot features, repeats and both ends of the table.
    std::vector<std::int32_t> row(has_no_indices || r % 7 == 2 ? 0
                                  : r % 7 == 0                 ? longest
                                                               : random.below(slots + 1));
    for (std::int32_t& feature : row) {
      const std::size_t kind = random.below(8);
      feature = static_cast<std::int32_t>(
          kind == 0 ? inputs - 1 : random.below(kind < 4 ? std::min<std::size_t>(inputs, 5) : inputs));
    }
    rows.add_row(row);
  }
  return rows;
}

std::vector<ContractShape> contract_cases(bool only_small) {
  std::vector<ContractShape> shapes;
  for (const Operation* operation : all_operations()) {
    auto [cases, large] = operation->contract_cases();
    if (!only_small) cases.insert(cases.end(), large.begin(), large.end());
    for (const ContractCase& declared : cases) {
      Problem problem = Problem::from(text("op={} {}", operation->name(), declared.options));
      // A problem whose alignment is no option keeps the usual one, and its kernels take any.
      if (std::ranges::count(operation->declared.options, "alignment", &Option::name) > 0)
        problem.align_to(
            static_cast<std::uintptr_t>(std::int64_t{declared.row_gap} * problem.element_bytes()));
      problem.validate(declared.batch);
      shapes.push_back({declared, problem});
    }
  }
  return shapes;
}

}  // namespace sparsesmith
