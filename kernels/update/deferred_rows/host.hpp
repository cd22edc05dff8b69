#pragma once

#include <cstdint>

#include "kernels/update/deferred_rows/args.h"

namespace sparsesmith {

/// Claims one row of a launch, whose rows have `width` elements, and takes it through its steps on the CPU.
void replay_on_host(const DeferredArgs& args, std::int64_t width, int row, bool wanted);

/// It follows the last `replay_on_host` of a launch.
void close_steps_on_host(const DeferredArgs& args);

}  // namespace sparsesmith
