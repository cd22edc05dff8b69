#include "core/device.hpp"

#include <atomic>

#include "core/error.hpp"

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
  if (kind == offset_fault) {
    fail(Failure::bad_index,
         "offset {} is out of place: offsets start at 0, never fall, and stay within the {} indices. The "
         "results of that launch are not valid",
         fault.value, fault.limit);
  }
  fail(Failure::bad_index,
       "{} index {} is out of range: the table has {} {}. The results of that launch are not valid",
       kind == psqt_fault ? "PSQT" : "feature", fault.value, fault.limit,
       kind == psqt_fault ? "PSQT columns" : "rows");
}

}  // namespace sparsesmith
