#include "kernels/embedding/backward/sort_plan.hpp"

#include <algorithm>

#include "kernels/sorts/radix_plan.hpp"

namespace sparsesmith {
namespace {

constexpr const char* sort_header = "kernels/embedding/backward/row_sort.cuh";
constexpr const char* sparse_header = "kernels/embedding/backward/sparse_sort.cuh";
constexpr const char* reduce_header = "kernels/embedding/families/share_reduce/kernel.cuh";
constexpr int threads = 256;
constexpr std::int64_t most_spans = 1024, scan_bytes = 64 * sizeof(unsigned);

class SortPlanner {
 public:
  SortPlanner(Plan& plan, const LookupTarget& target, const Config& config, const SortPurpose& purpose)
      : plan_(plan),
        target_(target),
        problem_(target.problem),
        config_(config),
        purpose_(purpose),
        share_(purpose.from ? config.number("share") : 0),
        vectors_(ceil_div(problem_.inputs, 4)),
        rounds_(purpose.compact ? ceil_div(vectors_, threads * most_spans) : 1),
        spans_(ceil_div(vectors_, threads * rounds_)),
        shared_{{"share", share_}, {"compact", purpose.compact}} {}

  void count() {
    plan_.reserve(ARGS_FIELD(LookupArgs, counters), {4 * (sort_header_words + 4 * vectors_) + 8 * spans_});
    const std::int64_t resets = ceil_div(std::max(vectors_, problem_.most_rows()), threads);
    plan_.steps.push_back(
        {kernel("reset_sort"), {std::min<std::int64_t>(resets, 8 * target_.device.processors)}});
    const int piece = config_.number("piece"), counting = std::min(piece, 1024);
    plan_.steps.push_back({kernel("count_rows", {{"each", piece / counting}}, counting),
                           per_entries(problem_, 1, piece), 8 * piece});
  }

  void allot() {
    if (purpose_.compact) {
      plan_.reserve(ARGS_FIELD(LookupArgs, distinct_places), {16 * vectors_});
      plan_.steps.push_back({kernel("total_spans", {{"rounds", rounds_}}), {spans_}, scan_bytes});
    }
    plan_.steps.push_back({kernel("allot_rows", {{"rounds", rounds_},
                                                 {"sparse", purpose_.sparse},
                                                 {"lists_rows", purpose_.known_count.has_value()}}),
                           {spans_},
                           scan_bytes});
    if (!purpose_.known_count) return;
    plan_.reserve(ARGS_FIELD(LookupArgs, distinct_rows), {0, 4});
    plan_.steps.back().count =
        RowCount{ARGS_FIELD(LookupArgs, counters), *purpose_.known_count, problem_.inputs};
  }

  void place() {
    plan_.reserve(ARGS_FIELD(LookupArgs, ranks), each_entry(4));
    const int each = most_entries(problem_) >= 1 << 19 ? 4 : 1;
    add_clearing({kernel("place_rows", {{"each", each}}), per_entries(problem_, 1, threads * each)}, 0,
                 cleared_early());
  }

  /// Whether the passes over a counter for each table row would cost more than a radix sort's launches.
  bool table_dwarfs_batch() const {
    return purpose_.sparse && !purpose_.known_count &&
           problem_.inputs > 4 * most_entries(problem_) + (1 << 19);
  }

  void sort_by_digits() {
    const RadixPlan radix(problem_, problem_.max_active, problem_.inputs);
    // Even an empty batch needs a block, to check its offsets and to write the number of rows.
    const auto blocks = [&](std::int64_t entries) {
      Extent extent = per_entries(problem_, 1, entries);
      extent.least_groups = 1;
      return extent;
    };
    plan_.steps.push_back({kernel("pair_rows", {}, threads, sparse_header), blocks(threads)});
    const bool suits_a_block = most_entries(problem_) <= block_sort_entries;
    plan_.steps.back().kernel.members.emplace_back("pairs",
                                                   (suits_a_block ? block_sort_input : radix.input()).name);
    if (suits_a_block) {
      add_block_sort(
          plan_, target_.device,
          embedding_kernel(problem_, "sort_batch", "kernels/sorts/block_sort.cuh", block_sort_threads), 1,
          problem_.max_active);
    } else {
      radix.add_to(plan_, std::min(config_.number("piece"), RadixPlan::tiles().back()));
    }
    const std::int64_t rounds = covering_power_of_two(ceil_div(most_entries(problem_), threads * most_spans));
    plan_.reserve(ARGS_FIELD(LookupArgs, counters),
                  {4 * sort_header_words + 8 * blocks(threads * rounds).at(problem_.most_rows())});
    for (const char* name : {"total_segments", "number_segments"})
      plan_.steps.push_back(
          {kernel(name, {{"rounds", rounds}}, threads, sparse_header), blocks(threads * rounds), scan_bytes});
  }

  void sum() {
    plan_.reserve(ARGS_FIELD(LookupArgs, entry_keys), each_entry(8));
    if (problem_.values || problem_.pooling == Pooling::mean)
      plan_.reserve(ARGS_FIELD(LookupArgs, entry_values), each_entry(4));
    add_clearing(row_step(problem_, config_, "share_reduce", reduce_header, share_,
                          shared_ + Constants{{"feature_bits", 32}}),
                 cleared_early(), cleared());
    plan_.steps.back().kernel.members = {{"from", purpose_.from->name()}, {"to", purpose_.to.name()}};
    plan_.steps.back().traffic.memory += static_cast<double>(cleared() * row_bytes(problem_));
    if (problem_.dtype == DataType::float32) return;
    plan_.reserve_staging(ARGS_FIELD(LookupArgs, split_owners), per_entries(problem_, 4, share_));
    plan_.reserve_staging(ARGS_FIELD(LookupArgs, split_sums),
                          per_entries(problem_, 4 * problem_.width, share_));
    plan_.steps.push_back({kernel("finish_split_segments", {}, threads, reduce_header),
                           per_entries(problem_, 1, threads / 32 * share_)});
  }

 private:
  /// `reduce_segments` may read a little past the last entry.
  Extent each_entry(std::int64_t bytes) const { return {8 * bytes, bytes * problem_.max_active}; }

  /// Gives the number of gradient rows that must be zeroed unless an entry names them.
  std::int64_t cleared() const { return purpose_.compact ? 0 : problem_.inputs; }
  std::int64_t cleared_early() const {
    return config_.values().contains("early") ? cleared() * config_.number("early") / 4 : 0;
  }

  Kernel kernel(std::string name, const Constants& more = {}, int block = threads,
                const char* header = sort_header) const {
    Kernel made = embedding_kernel(problem_, std::move(name), header, block, shared_ + more);
    made.members = {{"to", purpose_.to.name()}};
    return made;
  }

  /// Adds a step that also clears the gradient's rows [from, to). Its grid has a minimum size, since a small
  /// batch would leave too few blocks to clear a large table.
  void add_clearing(Step step, std::int64_t from, std::int64_t to) {
    const std::int64_t blocks = std::min<std::int64_t>(ceil_div((to - from) * row_bytes(problem_), 32 << 10),
                                                       4 * target_.device.processors);
    step.blocks.least_groups = ceil_div(blocks, step.blocks.each);
    step.kernel.constants = step.kernel.constants + Constants{{"clear_from", from}, {"clear_to", to}};
    plan_.steps.push_back(std::move(step));
  }

  Plan& plan_;
  const LookupTarget& target_;
  const LookupProblem& problem_;
  const Config& config_;
  const SortPurpose& purpose_;
  int share_;
  std::int64_t vectors_, rounds_, spans_;
  Constants shared_;
};

}  // namespace

SortPurpose table_gradient_from(const LookupProblem& problem, MatrixField matrix) {
  const bool sparse = problem.gradient == TableGradient::sparse;
  return {.from = matrix, .compact = sparse, .sparse = sparse};
}

void add_sort_choices(Space& space, bool sums) {
  space.numbers("piece", powers_of_two(256, 8192), Level::fine);
  if (sums) space.numbers("share", powers_of_two(16, 256));
}

Config with_sort_guess(Config config, const LookupProblem& problem) {
  const std::int64_t entries = most_entries(problem);
  config.set("piece", static_cast<int>(std::clamp<std::int64_t>(entries / 256, 256, 4096)));
  return config.set("share", entries >= 1 << 21   ? 128
                             : entries >= 1 << 19 ? 64
                             : entries >= 1 << 15 ? 32
                                                  : 16);
}

void add_sort(Plan& plan, const LookupTarget& target, const Config& config, const SortPurpose& purpose) {
  SortPlanner planner(plan, target, config, purpose);
  if (target.problem.pooling == Pooling::mean)
    plan.reserve_staging(ARGS_FIELD(LookupArgs, bag_scales), {0, 4});
  if (planner.table_dwarfs_batch()) {
    planner.sort_by_digits();
  } else {
    planner.count();
    planner.allot();
    if (purpose.from) planner.place();
  }
  if (purpose.from) planner.sum();
}

}  // namespace sparsesmith
