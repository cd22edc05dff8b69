#pragma once

#include <vector>

#include "core/family.hpp"
#include "core/operation.hpp"
#include "core/sources.hpp"

namespace sparsesmith {

/// One family for each folder kernels/<operation>/<name>/, whose family.cpp defines `<name>_family()`.
/// The build generates this function.
const std::vector<const Family*>& all_families();

/// Every .cuh and .h file that kernels include. The build generates this function too.
const Sources& kernel_sources();

/// The same, with no instruction newer than sm_75.
const Sources& portable_sources();

const Operation& operation_of(Op op);

}  // namespace sparsesmith
