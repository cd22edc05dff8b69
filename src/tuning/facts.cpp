#include "tuning/facts.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "core/error.hpp"

namespace sparsesmith {

Facts facts_of(const IndexRows& batch) {
  std::unordered_map<std::int32_t, std::int64_t> hits;
  for (const std::int32_t feature : batch.entries()) ++hits[feature];
  std::vector<std::int64_t> counts;
  counts.reserve(hits.size());
  for (const auto& [feature, count] : hits) counts.push_back(count);
  std::ranges::sort(counts, std::greater{});
  const auto entries = static_cast<double>(batch.entries().size());
  std::vector<std::string> shares;
  std::int64_t total = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    total += counts[i];
    if (std::has_single_bit(i + 1)) shares.push_back(text("{:.4f}", static_cast<double>(total) / entries));
  }
  return {{"mean_entries", text("{:.3f}", entries / std::max(1.0, static_cast<double>(batch.rows())))},
          {"touched_rows", std::to_string(counts.size())},
          {"skew", join(shares, ",")}};
}

Facts measure_ceilings(Device& device, std::int64_t max_bytes) {
  try {
    const Ceilings ceilings = device.ceilings(max_bytes);
    if (ceilings.memory == 0) return {};
    return {{"memory_ceiling", text("{:.0f}", ceilings.memory)},
            {"l2_ceiling", text("{:.0f}", ceilings.l2)},
            {"l1_ceiling", text("{:.0f}", ceilings.l1)}};
  } catch (const Error& error) {
    if (error.kind() != Failure::out_of_memory) throw;
    return {};
  }
}

}  // namespace sparsesmith
