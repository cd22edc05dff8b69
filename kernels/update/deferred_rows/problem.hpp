#pragma once

#include "core/family.hpp"
#include "kernels/update/deferred_rows/args.h"
#include "kernels/update/update/problem.hpp"

namespace sparsesmith {

/// The task, the clipping and the lookahead are arguments, so that one winner serves all of a run's launches.
struct DeferredProblem : ProblemBase {
  UpdateRule rule = UpdateRule::adamw;
  std::int64_t width = 0;
};

using DeferredTarget = TargetOf<DeferredProblem>;

inline constexpr Condition unless_postponed{
    [](const Args& args) { return args_as<DeferredArgs>(args).task != deferred::postpone_step; },
    "for a step that is not postponed, or for a catch-up"};

const Operation& deferred_rows_operation();

/// Tables whose rows lag by various steps, and what float64 makes of a step or, if awkward, of a catch-up.
Example deferred_example(const DeferredProblem& problem, std::int64_t rows, ExampleOptions options);

}  // namespace sparsesmith
