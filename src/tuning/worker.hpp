// Candidates run in a worker process, since one that faults ruins a process's CUDA state for good and one
// that hangs cannot be stopped from inside. The worker writes its trials to the store itself, and tells its
// supervisor what it is doing, one JSON object a line.
#pragma once

#include <cstdio>

#include "tuning/tuning_job.hpp"

namespace sparsesmith {

/// The worker's whole life: waits for its turn, and tunes unless the winners are there by then. With too
/// little memory it tunes a smaller batch. Failures are reported on `events`, not thrown.
void work(const Platform& platform, int ordinal, const Settings& settings, TuningRequest request,
          std::FILE* events);

}  // namespace sparsesmith
