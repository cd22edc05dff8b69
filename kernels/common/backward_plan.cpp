#include "kernels/common/backward_plan.hpp"

#include <bit>

#include "kernels/common/slots.h"

namespace sparsesmith {
namespace {

constexpr const char* gradients_header = "kernels/common/gradients.cuh";
constexpr const char* grouping_header = "kernels/common/grouping.cuh";
constexpr int clear_floats = 65536;

}  // namespace

void BackwardPlan::add_prologue_choice(Space& space, const Problem& problem) {
  const std::int64_t rows = problem.most_rows();
  if (ends_of(problem).finish && rows * problem.width * 4 <= scratch_allowance(problem, rows))
    space.choices("prologue", {"fused", "apart"}, Level::fusion);
}

void BackwardPlan::add_bias_choice(Space& space, const Problem& problem) {
  if (!problem.bias) return;
  using Names = std::vector<std::string>;
  space.choices("bias", may_add_atomically(problem) ? Names{"fused", "apart"} : Names{"apart"},
                Level::fusion);
}

bool BackwardPlan::can_group(const Problem& problem) {
  return problem.most_rows() * (problem.max_active + 256) + 2 * problem.inputs <= std::int64_t{1} << 31;
}

int BackwardPlan::key_bits(std::int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)));
}

bool BackwardPlan::key_fits(std::int64_t count, int tile) {
  return key_bits(count) + key_bits(tile - 1) <= 32;
}

BackwardPlan::BackwardPlan(const Problem& problem, const Config& config)
    : problem_(problem),
      ends_(ends_of(problem)),
      prologue_apart_(config.is("prologue", "apart")),
      bias_apart_(config.is("bias", "apart")) {
  reserve(region::staged, {0, prologue_apart_ ? problem.width * 4 : 0});
  if (prologue_apart_) {
    Step step = elementwise_step(problem, "store_gradient", gradients_header);
    step.kernel = with_end(step.kernel, ends_, ends_.gradient);
    add(std::move(step));
  }
}

Kernel BackwardPlan::reading_gradient(Kernel kernel) const {
  return with_end(std::move(kernel), ends_, prologue_apart_ ? "StoredGradient" : ends_.gradient);
}

Constants BackwardPlan::clear_constants() {
  return {{"clear_floats", clear_floats}};
}

std::int64_t BackwardPlan::clear_pieces() const {
  return ceil_div(problem_.inputs * problem_.width, clear_floats);
}

void BackwardPlan::add_clearing() {
  add({.kernel = make_kernel(problem_, "clear_gradients", gradients_header, 512, clear_constants()),
       .blocks = {clear_pieces()},
       .traffic = {.memory = table_bytes(problem_)},
       .only_clears = true});
}

void BackwardPlan::add_reset() {
  constexpr int threads = 1024;
  reserve(region::counters, {(problem_.inputs + 3) * 4});
  add({make_kernel(problem_, "reset_grouping", grouping_header, threads),
       {ceil_div(problem_.inputs + 3, threads)}});
}

void BackwardPlan::reserve_grouping(const GroupingChoices& choices, std::int64_t pieces) {
  // The odd byte covers each tile's padding.
  const Extent entries{128 + (choices.whole_runs ? problem_.inputs * 4 : 0),
                       problem_.max_active * 4 + (choices.hot > 0 ? 1 : 0)};
  reserve(region::keys, entries);
  reserve(region::rows, entries);
  if (problem_.values || problem_.deterministic) reserve(region::values, entries);
  if (choices.hot == 0) return;
  const std::int64_t slots = choices.hot + 1;
  reserve(region::tile_starts, {0, slots * 4, choices.tile, 1});
  reserve(region::piece_starts, {0, pieces * choices.hot * 4, choices.tile});
  if (choices.sums_apart) reserve(region::hot_sums, {slots * round_up(problem_.width * 4, 128)});
}

Constants BackwardPlan::add_grouping(const GroupingChoices& choices) {
  constexpr int wide = 1024;
  const bool tiled = choices.hot > 0;
  // A tile's blocks are large, so that they have many entries for each hot row's counter.
  const int threads = tiled ? wide : 256, rows = tiled ? 128 : 16, tile = tiled ? choices.tile : rows;
  const std::int64_t pieces = ceil_div(tile, rows), shared_bytes = std::int64_t{choices.hot} * 4;
  reserve_grouping(choices, pieces);
  const Constants constants{
      {"hot", choices.hot},
      {"tile", tile},
      {"rows", rows},
      {"whole_runs", choices.whole_runs},
      {"sums_apart", choices.sums_apart},
      {"hot_bits", tiled ? key_bits(choices.sums_apart ? choices.hot : problem_.inputs) : 0}};
  const auto kernel = [&](const char* name, int count, const char* header = grouping_header) {
    return make_kernel(problem_, name, header, count, constants + clear_constants());
  };

  add_reset();
  if (tiled) add_hot_row_steps(plan_, problem_, choices.hot, choices.hot > 2048 ? 4096 : 2048);
  const std::int64_t clearing = tiled            ? ceil_div(choices.hot + 1, threads / 32)
                                : choices.clears ? clear_pieces()
                                                 : 0;
  add({reading_gradient(kernel("count_entries", threads)),
       {clearing, pieces, tile},
       shared_bytes,
       {.memory = choices.clears ? table_bytes(problem_) : 0}});
  add({kernel("allot_runs", wide),
       {ceil_div(problem_.inputs, wide), tiled ? 1 : 0, tile, 1},
       33 * sizeof(unsigned)});
  add({reading_gradient(kernel("place_entries", threads)), {0, pieces, tile}, shared_bytes});
  if (problem_.deterministic) {
    constexpr const char* header = "kernels/common/ordering.cuh";
    const Extent blocks{ceil_div(problem_.inputs, 1024), 1,
                        std::max<std::int64_t>(4, 256 / (problem_.max_active + 1))};
    add({kernel("rank_entries", 256, header), blocks});
    add({reading_gradient(kernel("expand_entries", 256, header)), blocks});
  }
  return constants;
}

void BackwardPlan::add_bias_step() {
  const int vector = problem_.widest_vector();
  const Traffic traffic{.memory = batch_bytes(problem_)};
  if (may_add_atomically(problem_)) {
    constexpr int threads = 256, rows = 64;
    add({reading_gradient(make_kernel(problem_, "sum_bias", gradients_header, threads, {{"rows", rows}})),
         {0, ceil_div(problem_.width, std::int64_t{32} * vector), std::int64_t{threads} / 32 * rows},
         0,
         traffic});
    return;
  }
  // A block's columns fill one 32-byte sector, so that there are as many blocks as can be.
  constexpr int threads = 1024;
  const int lanes = 32 / (vector * problem_.element_bytes());
  add({reading_gradient(
           make_kernel(problem_, "sum_bias_in_order", gradients_header, threads, {{"lanes", lanes}})),
       {ceil_div(problem_.width, std::int64_t{lanes} * vector)},
       std::int64_t{threads} * vector * 4,
       traffic});
}

Plan BackwardPlan::finish() {
  if (bias_apart_) add_bias_step();
  for (const Step& step : ends_.after_backward) add(step);
  return std::move(plan_);
}

}  // namespace sparsesmith
