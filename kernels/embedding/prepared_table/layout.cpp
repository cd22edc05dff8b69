#include "kernels/embedding/prepared_table/layout.hpp"

namespace sparsesmith {

void add_layout_choices(Space& space, const LookupProblem& problem) {
  if (problem.tiered) return;
  space
      .choices("layout", {"row_major", "padded", "column_sliced", "column_sliced_wide", "column_major"},
               Level::fusion)
      .choices("rows", {"as_given", "by_frequency"}, Level::fusion);
}

SourceLayout layout_of(const LookupProblem& problem, const Config& config) {
  if (problem.tiered) return {.tiered = true};
  const std::int64_t line = 128 / problem.element_bytes();
  const std::int64_t columns = config.is("layout", "padded")               ? round_up(problem.width + 1, line)
                               : config.is("layout", "column_sliced")      ? line
                               : config.is("layout", "column_sliced_wide") ? 2 * line
                               : config.is("layout", "column_major")       ? 1
                                                                           : problem.width;
  return {ARGS_FIELD(LookupArgs, saved), columns, config.is("rows", "by_frequency")};
}

std::int64_t laid_out_bytes(const LookupProblem& problem, const SourceLayout& layout) {
  return layout.tiered
             ? 0
             : round_up(problem.width, layout.plane_columns) * problem.inputs * problem.element_bytes();
}

}  // namespace sparsesmith
