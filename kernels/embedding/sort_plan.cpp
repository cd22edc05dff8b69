#include "kernels/embedding/sort_plan.hpp"

#include <algorithm>

namespace sparsesmith {
namespace {

constexpr const char* sort_header = "kernels/embedding/sort.cuh";
constexpr const char* reduce_header = "kernels/embedding/share_reduce/kernel.cuh";
constexpr int threads = 256;
constexpr std::int64_t most_spans = 1024, scan_bytes = 64 * sizeof(unsigned);

class SortPlanner {
 public:
  SortPlanner(Plan& plan, const Target& target, const Config& config, const SortPurpose& purpose)
      : plan_(plan),
        target_(target),
        problem_(target.problem),
        config_(config),
        purpose_(purpose),
        share_(purpose.from ? config.number("share") : 0),
        vectors_(ceil_div(problem_.inputs, 4)),
        rounds_(purpose.compact ? ceil_div(vectors_, threads * most_spans) : 1),
        spans_(ceil_div(vectors_, threads * rounds_)),
        shared_{{"share", share_}, {"compact", purpose.compact}, {"to", purpose.to}} {}

  void count() {
    plan_.reserve(region::counters, {4 * (sort_header_words + 4 * vectors_) + 8 * spans_});
    if (problem_.embedding.pooling == Pooling::mean) plan_.reserve_staging(region::bag_scales, {0, 4});
    const std::int64_t resets = ceil_div(std::max(vectors_, problem_.most_rows()), threads);
    plan_.steps.push_back(
        {kernel("reset_sort"), {std::min<std::int64_t>(resets, 8 * target_.device.processors)}});
    const int piece = config_.number("piece"), counting = std::min(piece, 1024);
    plan_.steps.push_back({kernel("count_rows", {{"each", piece / counting}}, counting),
                           per_entries(problem_, 1, piece), 8 * piece});
  }

  void allot() {
    if (purpose_.compact) {
      plan_.reserve(region::places, {16 * vectors_});
      plan_.steps.push_back({kernel("total_spans", {{"rounds", rounds_}}), {spans_}, scan_bytes});
    }
    plan_.steps.push_back(
        {kernel("allot_rows",
                {{"rounds", rounds_}, {"sparse", purpose_.sparse}, {"lists_rows", purpose_.lists_rows}}),
         {spans_},
         scan_bytes});
    if (!purpose_.lists_rows) return;
    plan_.reserve(region::distinct_rows, {0, 4});
    plan_.steps.back().count = RowCount{region::counters, slot::known_count, problem_.inputs};
  }

  void sum() {
    // `reduce_runs` may read a little past the last entry.
    const auto each_entry = [&](int bytes) { return Extent{8 * bytes, bytes * problem_.max_active}; };
    plan_.reserve(region::keys, each_entry(8));
    plan_.reserve(region::ranks, each_entry(4));
    if (problem_.values || problem_.embedding.pooling == Pooling::mean)
      plan_.reserve(region::values, each_entry(4));
    const std::int64_t cleared = purpose_.compact ? 0 : problem_.inputs;
    const std::int64_t early = config_.values().contains("early") ? cleared * config_.number("early") / 4 : 0;
    const int each = most_entries(problem_) >= 1 << 19 ? 4 : 1;
    add_clearing({kernel("place_rows", {{"each", each}}), per_entries(problem_, 1, threads * each)}, 0,
                 early);
    add_clearing(row_step(problem_, config_, "share_reduce", reduce_header, share_,
                          shared_ + Constants{{"from", *purpose_.from}, {"feature_bits", 32}}),
                 early, cleared);
    plan_.steps.back().traffic.memory += static_cast<double>(cleared * row_bytes(problem_));
    if (problem_.dtype == DataType::float32) return;
    plan_.reserve_staging(region::split_owners, per_entries(problem_, 4, share_));
    plan_.reserve_staging(region::split_sums, per_entries(problem_, 4 * problem_.width, share_));
    plan_.steps.push_back({embedding_kernel(problem_, "finish_split_runs", reduce_header, threads, shared_),
                           per_entries(problem_, 1, threads / 32 * share_)});
  }

 private:
  Kernel kernel(std::string name, const Constants& more = {}, int block = threads) const {
    return embedding_kernel(problem_, std::move(name), sort_header, block, shared_ + more);
  }

  /// A small batch would leave too few blocks to clear a large table.
  void add_clearing(Step step, std::int64_t from, std::int64_t to) {
    const std::int64_t blocks = std::min<std::int64_t>(ceil_div((to - from) * row_bytes(problem_), 32 << 10),
                                                       4 * target_.device.processors);
    step.blocks.least_groups = ceil_div(blocks, step.blocks.each);
    step.kernel.constants = step.kernel.constants + Constants{{"clear_from", from}, {"clear_to", to}};
    plan_.steps.push_back(std::move(step));
  }

  Plan& plan_;
  const Target& target_;
  const Problem& problem_;
  const Config& config_;
  const SortPurpose& purpose_;
  int share_;
  std::int64_t vectors_, rounds_, spans_;
  Constants shared_;
};

}  // namespace

SortPurpose table_gradient_from(const Problem& problem, int matrix) {
  const bool sparse = problem.embedding.gradient == TableGradient::sparse;
  return {.from = matrix, .compact = sparse, .sparse = sparse};
}

void add_sort_choices(Space& space, bool sums) {
  space.numbers("piece", powers_of_two(256, 8192), Level::fine);
  if (sums) space.numbers("share", powers_of_two(16, 256));
}

Config with_sort_guess(Config config, const Problem& problem) {
  const std::int64_t entries = most_entries(problem);
  config.set("piece", static_cast<int>(std::clamp<std::int64_t>(entries / 256, 256, 4096)));
  return config.set("share", entries >= 1 << 21   ? 128
                             : entries >= 1 << 19 ? 64
                             : entries >= 1 << 15 ? 32
                                                  : 16);
}

void add_sort(Plan& plan, const Target& target, const Config& config, const SortPurpose& purpose) {
  SortPlanner planner(plan, target, config, purpose);
  planner.count();
  planner.allot();
  if (purpose.from) planner.sum();
}

}  // namespace sparsesmith
