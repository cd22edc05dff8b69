// The operations, families and kernel headers of a build. cmake/generate.cmake finds them, and writes the
// first three functions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/family.hpp"
#include "core/operation.hpp"
#include "core/sources.hpp"

namespace sparsesmith {

/// There is one for each folder NAME that has an operation.cpp, which ends with DEFINE_OPERATION.
const std::vector<const Operation*>& all_operations();

/// There is one for each folder NAME that has a family.cpp, which ends with DEFINE_FAMILY.
const std::vector<const Family*>& all_families();

/// Every .cuh and .h file that kernels may include.
const Sources& kernel_sources();

/// The same files, set to use no instruction newer than sm_75.
const Sources& portable_sources();

std::vector<std::string> operation_names();

/// Throws, listing the names, if there is no such operation.
const Operation& operation_named(std::string_view name);

}  // namespace sparsesmith
