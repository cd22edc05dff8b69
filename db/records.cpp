#include "db/records.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace sparsesmith {

std::map<std::string, std::string> facts_of(const DeviceInfo& device) {
  return {{"name", device.name},
          {"driver", device.driver},
          {"processors", std::to_string(device.processors)},
          {"architecture", std::to_string(device.architecture)},
          {"threads_per_processor", std::to_string(device.threads_per_processor)},
          {"shared_bytes_per_block", std::to_string(device.shared_bytes_per_block)},
          {"l2_bytes", std::to_string(device.l2_bytes)}};
}

double number_in(const Run& run, const std::string& fact) {
  const auto found = run.facts.find(fact);
  double number = 0;
  if (found != run.facts.end())
    std::from_chars(found->second.data(), found->second.data() + found->second.size(), number);
  return std::isfinite(number) ? number : 0;
}

DeviceInfo device_of(const Run& run) {
  const auto whole = [&](const char* fact) {
    return static_cast<int>(std::clamp(number_in(run, fact), 0.0, 0x1p30));
  };
  const auto words = [&](const char* fact) { return run.facts.contains(fact) ? run.facts.at(fact) : ""; };
  return {.kind = run.device.starts_with("cuda") ? DeviceKind::cuda : DeviceKind::cpu,
          .name = words("name"),
          .processors = std::max(1, whole("processors")),
          .architecture = whole("architecture"),
          .threads_per_processor = whole("threads_per_processor"),
          .shared_bytes_per_block = whole("shared_bytes_per_block"),
          .l2_bytes = whole("l2_bytes"),
          .driver = words("driver")};
}

}  // namespace sparsesmith
