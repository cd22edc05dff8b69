#include "cli/default_kernels.hpp"

#include <map>

#include "core/text.hpp"

namespace sparsesmith::cli {
namespace {

DeviceInfo card(const char* name, int architecture, int processors, int threads, int shared_kb, int l2_mb) {
  return {.kind = DeviceKind::cuda,
          .name = name,
          .processors = processors,
          .architecture = architecture,
          .threads_per_processor = threads,
          .shared_bytes_per_block = std::int64_t{shared_kb} << 10,
          .l2_bytes = std::int64_t{l2_mb} << 20};
}

}  // namespace

const std::vector<DeviceInfo>& common_cards() {
  static const std::vector<DeviceInfo> cards{
      card("T4", 75, 40, 1024, 64, 4),         card("A100", 80, 108, 2048, 163, 40),
      card("RTX 3090", 86, 82, 1536, 99, 6),   card("RTX 4090", 89, 128, 1536, 99, 72),
      card("H100", 90, 132, 2048, 227, 50),    card("B200", 100, 148, 2048, 227, 126),
      card("RTX 5090", 120, 170, 1536, 99, 96)};
  return cards;
}

std::vector<std::pair<std::string, std::string>> default_kernels(const Platform& platform,
                                                                 const DeviceInfo& device,
                                                                 const std::vector<Workload>& workloads) {
  std::map<std::string, std::string> users;
  for (const Workload& workload : workloads) {
    for (const Direction direction : workload.problem.directions()) {
      const Candidate guess = platform.catalog(workload.problem.facing(direction), device).guesses().front();
      for (const Step& step : guess.plan.steps)
        users.emplace(step.kernel.source(), text("{}: {}", workload.title(), guess.config.text()));
    }
  }
  return {users.begin(), users.end()};
}

}  // namespace sparsesmith::cli
