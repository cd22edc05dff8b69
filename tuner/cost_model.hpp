#pragma once

#include "core/family.hpp"

namespace sparsesmith {

/// A candidate is tried only as a last resort if its estimate is this many times the best in its family.
/// Families are compared by timing alone: which one wins depends on the indices, which no plan can see.
inline constexpr double hopeless_estimate = 2.5;

/// A rough time in microseconds, from the plan alone; 0 where the plan gives no traffic. It orders and
/// prunes candidates before they are compiled, and never picks a winner.
double estimate_us(const Plan& plan, const Target& target);

}  // namespace sparsesmith
