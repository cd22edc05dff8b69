#include "core/device.hpp"

#include <atomic>

#include "core/error.hpp"
#include "core/registry.hpp"

namespace sparsesmith {

std::string DeviceInfo::key() const {
  if (kind == DeviceKind::cpu) return text("cpu: {}, {} cores", name, processors);
  return text("cuda: {}, {} SMs, sm_{}", name, processors, architecture);
}

void raise_if_faulted(Fault& fault) {
  const std::atomic_ref<unsigned> reported(fault.kind);
  if (reported.load(std::memory_order_relaxed) == no_fault) [[likely]] {
    return;
  }
  const unsigned kind = reported.exchange(no_fault, std::memory_order_acquire);
  if (kind == no_fault) return;
  std::optional<std::string> cause;
  for (const Operation* operation : all_operations()) {
    if (!cause) cause = operation->explain({fault.value, fault.limit, kind});
  }
  fail(Failure::bad_index, "{}. The results of that launch are not valid",
       cause.value_or(text("index {} is out of range", fault.value)));
}

}  // namespace sparsesmith
