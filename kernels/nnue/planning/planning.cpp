#include "kernels/nnue/planning/planning.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace sparsesmith {
namespace {

constexpr int helper_threads = 256;

}  // namespace

Kernel layer_kernel(const LayerProblem& problem, std::string name, std::string header, int threads,
                    const Constants& more) {
  Constants shape{{"psqt", problem.psqt},
                  {"views", problem.views()},
                  {"activation", static_cast<int>(problem.activation)},
                  {"joined", problem.joined},
                  {"head", problem.head},
                  {"composed", problem.is_composed()},
                  {"deterministic", problem.deterministic},
                  {"table_type", static_cast<int>(problem.dtype)},
                  {"plane_columns", 0},
                  {"packed_stripe", 0},
                  {"tables", problem.tables()}};
  for (std::size_t i = 0; problem.is_composed() && i < problem.parts.size(); ++i) {
    shape.emplace_back(text("rows_{}", i), problem.parts[i].rows);
    shape.emplace_back(text("virtual_{}", i), problem.parts[i].virtual_rows);
  }
  // Kernels know only a bound on the length of a row, so that nearly all lengths share them.
  shape.emplace_back("most_slots", problem.max_active <= 32 ? 32 : largest_max_active);
  return make_kernel(problem, std::move(name), std::move(header), threads,
                     table_constants(problem) + shape + more);
}

void set_slots(Plan& plan, const LayerProblem& problem) {
  plan.numbers.emplace_back(ARGS_FIELD(LayerArgs, slots), problem.max_active);
}

Kernel with_stage(Kernel kernel, const Stages& stages, const std::string& policy) {
  kernel.headers.push_back(policy == stages.prologue ? stages.prologue_header : stages.epilogue_header);
  kernel.policy = policy;
  return kernel;
}

Step elementwise_step(const LayerProblem& problem, std::string name, std::string header) {
  const std::int64_t rows = ceil_div(4096, problem.width);
  return {layer_kernel(problem, std::move(name), std::move(header), helper_threads, {{"rows", rows}}),
          {0, 1, rows},
          0,
          {.memory = 2 * batch_bytes(problem)}};
}

std::vector<int> tile_sizes(const LayerProblem& problem) {
  std::vector<int> sizes{64,   128,  256,  384,  512,  640,  784,  896,  1024, 1176,
                         1280, 1368, 1496, 1640, 1728, 1808, 2048, 2736, 3280, 3616};
  std::erase_if(sizes, [&](int size) { return size > problem.most_rows(); });
  return sizes;
}

int best_tile(const LayerTarget& target, const std::vector<int>& sizes, std::int64_t slices, int overhead) {
  return *std::ranges::min_element(sizes, {}, [&](int size) {
    return ceil_div(ceil_div(target.problem.most_rows(), size) * slices, target.device.processors) *
           (size + overhead);
  });
}

void add_hot_row_steps(Plan& plan, const LayerProblem& problem, int hot, int sample_rows) {
  constexpr const char* header = "kernels/nnue/indices/hot_rows.cuh";
  // A gather loses little by a hot row that its sample misses. In backward one group would sum all of that
  // row, so there the sample is scattered over all rows and slots, where no pattern can hide from it.
  const bool is_scattered = problem.direction == Direction::backward;
  const int rows = (is_scattered ? 4 : 2) * helper_threads / 32;
  const std::int64_t one_in = ceil_div(problem.most_rows(), sample_rows),
                     period = is_scattered ? rows : rows * one_in;
  const Constants sample{{"rows", rows}, {"period", period}, {"thinning", is_scattered ? one_in : 1}};
  const int partitions = problem.inputs > 1 << 18 && hot % 128 == 0 ? 128
                         : problem.inputs > 1 << 15                 ? 32
                                                                    : 16;
  plan.reserve(ARGS_FIELD(LayerArgs, hot_ids), {problem.inputs * 2});
  plan.reserve(ARGS_FIELD(LayerArgs, hot_rows), {std::int64_t{hot} * 4});
  plan.steps.push_back(
      {layer_kernel(problem, "count_sample", header, helper_threads, sample), {0, 1, period}});
  plan.steps.push_back(
      {layer_kernel(problem, "pick_hot_rows", header, 1024, {{"hot", hot}, {"partitions", partitions}}),
       {partitions},
       (256 + 97) * sizeof(unsigned)});
}

std::vector<int> hot_counts(const LayerProblem& problem, std::vector<int> sizes) {
  while (sizes.size() > 1 && sizes[sizes.size() - 2] >= round_up(problem.inputs, 256)) sizes.pop_back();
  return sizes;
}

}  // namespace sparsesmith
