#include "db/records.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.hpp"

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

std::vector<double> numbers_in(const Run& run, const std::string& fact) {
  std::vector<double> numbers;
  const auto found = run.facts.find(fact);
  if (found == run.facts.end()) return numbers;
  for (const std::string& item : split(found->second, ',')) {
    double number = 0;
    std::from_chars(item.data(), item.data() + item.size(), number);
    numbers.push_back(std::isfinite(number) ? number : 0);
  }
  return numbers;
}

double number_in(const Run& run, const std::string& fact) {
  const std::vector<double> numbers = numbers_in(run, fact);
  return numbers.empty() ? 0 : numbers.front();
}

double tuned_us_at(const Winner& winner, const LiveTiming& live) {
  const Run& run = winner.run;
  const bool ran_it =
      run.device == live.device && run.problem == live.problem && winner.config == live.config;
  return ran_it && run.batch > 0 ? winner.timing.time_us * live.batch / static_cast<double>(run.batch) : 0;
}

bool has_drifted(const LiveTiming& live, double tuned_us) {
  constexpr double most = 1.25;
  constexpr int fewest_samples = 3;
  return tuned_us > 0 && live.samples >= fewest_samples &&
         (live.time_us > most * tuned_us || most * live.time_us < tuned_us);
}

BytesMoved bytes_moved(const Run& run, double batch, std::string_view config) {
  return run.problem.op->bytes_moved(
      run.problem, {batch, number_in(run, "mean_entries"), number_in(run, "touched_rows")}, config);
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
