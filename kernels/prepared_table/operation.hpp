#pragma once

#include "kernels/embedding/operation.hpp"

namespace sparsesmith {

const Operation& prepared_table_operation();

}  // namespace sparsesmith
