#pragma once

#include "kernels/embedding/operation.hpp"

namespace sparsesmith {

const Operation& embedding_linear_operation();

}  // namespace sparsesmith
