#pragma once

#include <atomic>

#include "core/args.h"

namespace sparsesmith {

/// Reports a bad index from a CPU kernel, whose threads may find several at once.
inline void report_on_host(const Args& args, unsigned kind, long long value, long long limit) {
  std::atomic_ref(args.fault->value).store(value, std::memory_order_relaxed);
  std::atomic_ref(args.fault->limit).store(static_cast<unsigned>(limit), std::memory_order_relaxed);
  std::atomic_ref(args.fault->kind).store(kind, std::memory_order_release);
}

}  // namespace sparsesmith
