// The parameters that say how a prepared table lies. All of a table's lookups must agree on them.
#pragma once

#include "kernels/embedding/lookup/planning.hpp"

namespace sparsesmith {

inline constexpr const char* layout_parameters[] = {"layout", "rows"};

/// Adds the layout's parameters. A tiered table has only one layout, and gets none.
void add_layout_choices(Space& space, const LookupProblem& problem);

SourceLayout layout_of(const LookupProblem& problem, const Config& config);
std::int64_t laid_out_bytes(const LookupProblem& problem, const SourceLayout& layout);

}  // namespace sparsesmith
