#pragma once

#include "kernels/embedding/lookup/args.h"

namespace sparsesmith {

/// A plain lookup needs only what all lookups have.
struct EmbeddingArgs : LookupArgs {};

}  // namespace sparsesmith
