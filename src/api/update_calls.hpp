#pragma once

#include "api/entry_points.hpp"
#include "kernels/update/deferred_rows/problem.hpp"
#include "runtime/typed_call.hpp"
#include "sparsesmith/update.h"

namespace sparsesmith {

TypedCall<DeferredProblem, DeferredArgs> make_call(sparsesmith_catch_up_args a, Direction direction,
                                                   Purpose purpose);

}  // namespace sparsesmith
