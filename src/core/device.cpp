#include "core/device.hpp"

#include <algorithm>
#include <atomic>

#include "core/error.hpp"
#include "core/registry.hpp"

namespace sparsesmith {
namespace {

/// A stored run keeps its device's name, so the name also says whether the device was held.
constexpr std::string_view held_mark = " held to sm_";

}  // namespace

std::string DeviceInfo::key() const {
  if (kind == DeviceKind::cpu) return text("cpu: {}, {} cores", name, processors);
  return text("cuda: {}, {} SMs, sm_{}", name, processors, architecture);
}

DeviceInfo DeviceInfo::held_to(int older_architecture) const {
  DeviceInfo held = *this;
  held.name += text("{}{}", held_mark, older_architecture);
  held.shared_bytes_per_block =
      std::min(shared_bytes_per_block, std::int64_t{older_architecture == 75 ? 64 : 99} << 10);
  return held;
}

bool DeviceInfo::is_held() const {
  return name.find(held_mark) != std::string::npos;
}

bool DeviceInfo::has_vector_atomics() const {
  return architecture >= 90 && !is_held();
}

void raise_if_faulted(Fault& fault) {
  const std::atomic_ref<unsigned> reported(fault.kind);
  if (reported.load(std::memory_order_relaxed) == no_fault) [[likely]] {
    return;
  }
  const unsigned kind = reported.exchange(no_fault, std::memory_order_acquire);
  if (kind == no_fault) return;
  if (kind == not_finite_fault) {
    fail(Failure::not_finite,
         "the gradient of row {} in a table of {} rows is infinite or NaN. The update took such elements for "
         "zero, so the table is still finite",
         fault.value, fault.limit);
  }
  std::optional<std::string> cause;
  for (const Operation* operation : all_operations()) {
    if (!cause) cause = operation->explain({fault.value, fault.limit, kind});
  }
  fail(Failure::bad_index, "{}. The results of that launch are not valid",
       cause.value_or(text("index {} is out of range", fault.value)));
}

}  // namespace sparsesmith
