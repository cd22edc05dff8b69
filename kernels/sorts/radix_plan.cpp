#include "kernels/sorts/radix_plan.hpp"

#include <algorithm>
#include <bit>

namespace sparsesmith {
namespace {

void reserve_pairs(Plan& plan, std::int64_t entries_per_row) {
  for (const auto region : {ARGS_FIELD(PairArgs, entry_keys), ARGS_FIELD(PairArgs, sorted_pairs)})
    plan.reserve(region, {64, 8 * entries_per_row});
}

}  // namespace

RadixPlan::RadixPlan(const ProblemBase& problem, std::int64_t entries_per_row, std::int64_t key_limit)
    : problem_(problem), entries_per_row_(entries_per_row) {
  // A scattering thread owns at least one digit, and more than 512 digits scatter the stores too widely.
  constexpr int fewest_bits = 8, most_bits = 9;
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(key_limit) | 1));
  passes_ = static_cast<int>(ceil_div(bits, most_bits));
  digit_bits_ = std::max(fewest_bits, static_cast<int>(ceil_div(bits, passes_)));
}

int RadixPlan::usual_tile() const {
  const std::int64_t entries = problem_.most_rows() * entries_per_row_;
  return covering_power_of_two(std::clamp<std::int64_t>(entries / 256, 512, 2048));
}

Field<Scratch> RadixPlan::region_before(int pass) const {
  return (passes_ - pass) % 2 == 0 ? ARGS_FIELD(PairArgs, sorted_pairs) : ARGS_FIELD(PairArgs, entry_keys);
}

void RadixPlan::add_to(Plan& plan, int tile) const {
  constexpr int threads = 256, scanning_threads = 512, scanned = 8;
  const std::int64_t digits = 1 << digit_bits_;
  reserve_pairs(plan, entries_per_row_);
  Extent counts = per_span(entries_per_row_, tile, 4 * digits);
  counts.fixed = 4 * digits;
  plan.reserve(ARGS_FIELD(PairArgs, digit_counts), counts);
  const auto kernel = [&](const char* name, int block, const Constants& more) {
    return make_kernel(problem_, name, "kernels/sorts/radix_sort.cuh", block,
                       Constants{{"digit_bits", digit_bits_}, {"tile", tile}} + more);
  };
  const double bytes = 8 * static_cast<double>(problem_.most_rows() * entries_per_row_);
  for (int pass = 0; pass < passes_; ++pass) {
    const auto over_tiles = [&](const char* name, std::int64_t shared_words, double l2_bytes) {
      Step step{kernel(name, threads, {{"shift", pass * digit_bits_}}),
                per_span(entries_per_row_, tile),
                4 * shared_words,
                {.l2 = l2_bytes}};
      step.kernel.members = {{"from", region_before(pass).name}, {"to", region_before(pass + 1).name}};
      return step;
    };
    plan.steps.push_back(over_tiles("count_digits", digits, bytes));
    plan.steps.push_back({kernel("scan_digits", scanning_threads, {{"scanned", scanned}}),
                          {digits / scanned},
                          scanning_threads * sizeof(unsigned)});
    plan.steps.push_back(over_tiles("scatter_digits", threads / 32 * digits + 32, 5 * bytes));
  }
}

void add_block_sort(Plan& plan, const DeviceInfo& device, Kernel kernel, std::int64_t blocks,
                    std::int64_t entries_per_row) {
  constexpr std::int64_t digits = 256, counter_bytes = 4 * (block_sort_threads / 32 * digits + 32),
                         staged_bytes = 8 * block_sort_entries;
  const bool stages = counter_bytes + staged_bytes <= device.shared_bytes_per_block;
  kernel.constants.emplace_back("stages_pairs", stages);
  reserve_pairs(plan, entries_per_row);
  plan.steps.push_back({std::move(kernel), {blocks}, counter_bytes + (stages ? staged_bytes : 0)});
}

}  // namespace sparsesmith
