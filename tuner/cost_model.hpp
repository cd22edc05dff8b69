#pragma once

#include "core/family.hpp"

namespace sparsesmith {

/// A candidate is tried only as a last resort if its estimate is this many times the best estimate.
inline constexpr double hopeless_estimate = 4;

/// A rough time in microseconds, from the plan alone; 0 where the plan gives no traffic. It orders and
/// prunes candidates before they are compiled, and never picks a winner.
double estimate_us(const Plan& plan, const Target& target);

}  // namespace sparsesmith
