#include "kernels/nnue/double_transformer/paired_reduce/family.hpp"
#include "kernels/nnue/families/split_reduce/family.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/double_transformer/tensor_reduce/kernel.cuh";

class TensorReduce : public LayerFamily {
 public:
  int priority(const LayerTarget& target) const override {
    return target.problem.max_active > 64 && target.problem.most_rows() >= 8192 ? 50 : 21;
  }

  /// bfloat16 holds a count of up to 256 exactly, and any other within the tolerance.
  bool supports(const LayerTarget& target) const override {
    return target.problem.narrow_gradient && target.device.architecture >= 80 && may_pair_cold_rows(target);
  }

  /// With its column for the bias, each number of hot rows nearly fills the product's tiles.
  Space space(const LayerTarget&) const override {
    Space space;
    add_cold_choices(space.numbers("hot", {224, 480, 736, 992, 1504}));
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    return with_cold_guess(Config(name()).set("hot", 992), target).set("cold_lanes", 16);
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    constexpr int threads = 128, gemm_bytes = 32 << 20;
    const LayerProblem& problem = target.problem;
    const std::int64_t counted = config.number("hot") + 8, columns = round_up(problem.width, 32);
    BackwardPlan plan(problem, config);
    const Constants grouping =
        plan.add_grouping({.sums_apart = true, .lists_rows = true, .dense_hot = config.number("hot")});
    Step operands{plan.with_prologue(layer_kernel(problem, "write_operands", header, threads, grouping)),
                  {0, 1, threads / 32},
                  threads / 32 * counted * 4};
    operands.gemms.push_back({.left = {ARGS_FIELD(LayerArgs, hot_list), 0, counted, true},
                              .right = {ARGS_FIELD(LayerArgs, staged), 0, columns},
                              .result = {ARGS_FIELD(LayerArgs, hot_sums), counted, columns},
                              .dtype = DataType::bfloat16,
                              .workspace = ARGS_FIELD(LayerArgs, hot_values),
                              .workspace_bytes = gemm_bytes,
                              .most_rows = problem.most_rows(),
                              .gives_float32 = true});
    plan.add(operands);
    Step cold = cold_pairs_step(plan, problem, config, grouping);
    cold.kernel.headers.emplace_back(header);
    cold.kernel.policy = "NarrowPrologue";
    plan.add(cold);
    plan.add(hot_sums_step(problem, config, grouping));
    Plan whole = plan.finish();
    whole.reserve_staging(ARGS_FIELD(LayerArgs, staged), {0, columns * 2});
    whole.reserve_staging(ARGS_FIELD(LayerArgs, hot_list), {0, counted * 2});
    whole.reserve_staging(ARGS_FIELD(LayerArgs, hot_sums), {counted * columns * 4});
    whole.reserve_staging(ARGS_FIELD(LayerArgs, hot_values), {gemm_bytes});
    return whole;
  }
};

}  // namespace

DEFINE_FAMILY(TensorReduce, tensor_reduce)

}  // namespace sparsesmith
