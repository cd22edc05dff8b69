#pragma once

#include <cstdint>

#include "core/args.h"

namespace sparsesmith::shim {

using KernelFunction = void (*)(const Args&);

/// Runs a grid, a block at a time. Each warp runs alone up to its next barrier, in an order that changes from
/// block to block, so a missing barrier shows. Shared memory is exactly `shared_bytes` of garbage. Aborts
/// if the lanes of a warp do not all reach the same shuffle or vote.
void run_grid(KernelFunction kernel, const Args& args, unsigned blocks, unsigned threads,
              std::int64_t shared_bytes);

}  // namespace sparsesmith::shim
