#include "kernels/nnue/backward/backward_plan.hpp"

#include <bit>

namespace sparsesmith {
namespace {

constexpr const char* gradients_header = "kernels/nnue/backward/gradients.cuh";
constexpr const char* grouping_header = "kernels/nnue/backward/grouping.cuh";
constexpr int clear_floats = 65536, most_hot_rows = 8192;

}  // namespace

std::int64_t counter_bytes(const LayerProblem& problem, int parts) {
  return (64 + ceil_div(problem.inputs, parts)) * 4;
}

int fewest_parts(const LayerTarget& target) {
  int parts = 1;
  while (counter_bytes(target.problem, parts) > target.device.shared_bytes_per_block && parts <= most_parts)
    parts *= 2;
  return parts;
}

Config with_tile_guess(Config config, const LayerTarget& target, const std::vector<int>& sizes, int columns,
                       int usual_parts) {
  constexpr int atomics_in_rows = 500;  // A tile's atomics cost about as much as this many rows.
  const LayerProblem& problem = target.problem;
  const int tile = best_tile(target, sizes, ceil_div(problem.width, columns), atomics_in_rows);
  int parts = fewest_parts(target);
  while (parts < usual_parts && ceil_div(problem.most_rows(), tile) * parts * 2 <= target.device.processors)
    parts *= 2;
  // Asynchronous copies keep the output gradient in L2, where it evicts the table's gradient unless that is
  // small.
  config.set("staging", table_bytes(problem) < 1e7 ? "copies" : "loads");
  config.set("order",
             table_bytes(problem) < 1.2e8 ? "rows" : "slices");  // Whether the rows in use fit in L2.
  return config.set("tile", tile).set("parts", parts);
}

void BackwardPlan::add_prologue_choice(Space& space, const LayerProblem& problem) {
  if (stages_of(problem).finish) space.choices("prologue", {"fused", "apart"}, Level::fusion);
}

void BackwardPlan::add_bias_choice(Space& space, const LayerProblem& problem) {
  if (!problem.bias) return;
  using Names = std::vector<std::string>;
  space.choices("bias", may_add_atomically(problem) ? Names{"fused", "apart"} : Names{"apart"},
                Level::fusion);
}

void BackwardPlan::add_cleared_choice(Space& space, const LayerProblem& problem) {
  if (problem.touched_rows) space.choices("cleared", {"touched", "all"}, Level::fusion);
}

void BackwardPlan::add_staging_choice(Space& space, const LayerProblem& problem) {
  if (!stages_of(problem).finish && problem.widest_vector() == 4)
    space.choices("staging", {"loads", "copies"}, Level::fine);
}

bool BackwardPlan::can_group(const LayerProblem& problem) {
  return problem.most_rows() * (problem.max_active + 256) + 2 * problem.inputs <= std::int64_t{1} << 31;
}

int BackwardPlan::key_bits(std::int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)));
}

bool BackwardPlan::key_fits(std::int64_t count, int tile) {
  return key_bits(count) + key_bits(tile - 1) <= 32;
}

BackwardPlan::BackwardPlan(const LayerProblem& problem, const Config& config)
    : problem_(problem),
      stages_(stages_of(problem)),
      prologue_apart_(config.is("prologue", "apart")),
      bias_apart_(config.is("bias", "apart")),
      clears_touched_(config.is("cleared", "touched")) {
  set_slots(plan_, problem);
  reserve(ARGS_FIELD(LayerArgs, staged), {0, prologue_apart_ ? problem.width * 4 : 0});
  if (prologue_apart_) {
    Step step = elementwise_step(problem, "store_gradient", gradients_header);
    step.kernel = with_stage(step.kernel, stages_, stages_.prologue);
    add(std::move(step));
  }
}

Kernel BackwardPlan::with_prologue(Kernel kernel) const {
  return with_stage(std::move(kernel), stages_, prologue_apart_ ? "StoredPrologue" : stages_.prologue);
}

Constants BackwardPlan::clear_constants() const {
  return {{"clear_floats", clear_floats}, {"clears_touched", clears_touched_}};
}

std::int64_t BackwardPlan::clear_pieces() const {
  return ceil_div(problem_.inputs * problem_.width, clear_floats);
}

void BackwardPlan::add_clearing() {
  add({.kernel = layer_kernel(problem_, "clear_gradients", gradients_header, 512, clear_constants()),
       .blocks = {clear_pieces()},
       .traffic = {.memory = table_bytes(problem_)},
       .needed = {[](const Args& args) { return args.accumulate == 0; }, "when overwriting"}});
}

void BackwardPlan::add_reset(bool lists_rows) {
  constexpr int threads = 1024;
  reserve(ARGS_FIELD(LayerArgs, counters), {(problem_.inputs + 3) * 4});
  add({layer_kernel(problem_, "reset_grouping", grouping_header, threads,
                    {{"lists_rows", lists_rows}, {"measures", measures_}}),
       {ceil_div(problem_.inputs + 3, threads)}});
}

void BackwardPlan::reserve_grouping(const GroupingChoices& choices, std::int64_t pieces) {
  // One more byte for each row covers the padding after each tile's hot entries.
  const Extent entries{128 + (choices.whole_segments || choices.hot > 0 ? problem_.inputs * 4 : 0),
                       problem_.max_active * 4 + (choices.hot > 0 ? 1 : 0)};
  reserve(ARGS_FIELD(LayerArgs, entry_keys), entries);
  reserve(ARGS_FIELD(LayerArgs, entry_rows), entries);
  if (problem_.values || problem_.deterministic) reserve(ARGS_FIELD(LayerArgs, entry_values), entries);
  if (choices.lists_rows) reserve(ARGS_FIELD(LayerArgs, row_tasks), {32 * (problem_.inputs + 1)});
  if (choices.hot == 0) return;
  const std::int64_t hot_rows_and_bias = choices.hot + 1;
  reserve(ARGS_FIELD(LayerArgs, tile_starts), {0, hot_rows_and_bias * 4, choices.tile, 1});
  reserve(ARGS_FIELD(LayerArgs, piece_starts), {0, pieces * choices.hot * 4, choices.tile});
  if (choices.sums_apart)
    reserve(ARGS_FIELD(LayerArgs, hot_sums), {hot_rows_and_bias * round_up(problem_.width * 4, 128)});
}

Constants BackwardPlan::add_grouping(const GroupingChoices& choices) {
  constexpr int wide = 1024;
  const bool tiled = choices.hot > 0;
  // A tile's blocks are large, so that they have many entries for each hot row's counter.
  const int threads = tiled ? wide : 256, rows = tiled ? 128 : 16, tile = tiled ? choices.tile : rows;
  const std::int64_t pieces = ceil_div(tile, rows), shared_bytes = std::int64_t{choices.hot} * 4;
  measures_ = choices.lists_rows && problem_.touched_rows;
  reserve_grouping(choices, pieces);
  set_tile(tile);
  plan_.numbers.emplace_back(ARGS_FIELD(LayerArgs, hot), choices.hot);
  const Constants constants{
      {"rows", rows},
      {"whole_segments", choices.whole_segments},
      {"sums_apart", choices.sums_apart},
      {"lists_rows", choices.lists_rows},
      {"measures", measures_},
      {"hot_bits", tiled ? key_bits(choices.sums_apart ? most_hot_rows : problem_.inputs) : 0}};
  const auto kernel = [&](const char* name, int count) {
    return layer_kernel(problem_, name, grouping_header, count,
                        constants + clear_constants() + Constants{{"hot", choices.hot}});
  };

  add_reset(choices.lists_rows);
  if (tiled) add_hot_row_steps(plan_, problem_, choices.hot, choices.hot > 2048 ? 4096 : 2048);
  const std::int64_t clearing = tiled            ? ceil_div(choices.hot + 1, threads / 32)
                                : choices.clears ? clear_pieces()
                                                 : 0;
  add({with_prologue(kernel("count_entries", threads)),
       {clearing, pieces, tile},
       shared_bytes,
       {.memory = choices.clears ? table_bytes(problem_) : 0}});
  add({kernel("allot_segments", wide),
       {ceil_div(problem_.inputs, wide), tiled ? 1 : 0, tile, 1},
       33 * sizeof(unsigned)});
  const std::int64_t staged = choices.places_in_runs ? 8000 : 0;
  Kernel placing = with_prologue(kernel("place_entries", threads));
  placing.constants.emplace_back("staged", staged);
  add({placing,
       {choices.lists_rows ? ceil_div(problem_.inputs, threads) : 0, pieces, tile},
       shared_bytes + (staged > 0 ? (staged + 32) * 4 : 0)});
  if (problem_.deterministic) {
    const Extent blocks{ceil_div(problem_.inputs, 1024), 1,
                        std::max<std::int64_t>(4, 256 / (problem_.max_active + 1))};
    add({kernel("rank_entries", 256), blocks});
    add({with_prologue(kernel("expand_entries", 256)), blocks});
  }
  return constants;
}

void BackwardPlan::add_bias_step() {
  const int vector = problem_.widest_vector();
  const Traffic traffic{.memory = batch_bytes(problem_)};
  if (may_add_atomically(problem_)) {
    constexpr int threads = 256, rows = 64;
    add({with_prologue(layer_kernel(problem_, "sum_bias", gradients_header, threads, {{"rows", rows}})),
         {0, ceil_div(problem_.width, std::int64_t{32} * vector), std::int64_t{threads} / 32 * rows},
         0,
         traffic});
    return;
  }
  // A block takes only the columns of one 32-byte sector, which gives the largest grid that wastes no
  // bandwidth.
  constexpr int threads = 1024;
  const int lanes = 32 / (vector * problem_.element_bytes());
  add({with_prologue(
           layer_kernel(problem_, "sum_bias_in_order", gradients_header, threads, {{"lanes", lanes}})),
       {ceil_div(problem_.width, std::int64_t{lanes} * vector)},
       std::int64_t{threads} * vector * 4,
       traffic});
}

Plan BackwardPlan::finish() {
  if (bias_apart_) add_bias_step();
  if (!measures_) std::ranges::copy(stages_.flagging, std::back_inserter(plan_.steps));
  for (const Step& step : stages_.after_backward) add(step);
  for (const Region& region : stages_.backward_staging) plan_.reserve_staging(region.field, region.bytes);
  return std::move(plan_);
}

}  // namespace sparsesmith
