#include "kernels/nnue/backward/backward_plan.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/nnue/families/bucket_reduce/kernel.cuh";

/// The workspace limit gives each index slot 16 bytes. The overflow list takes 4, and the buckets the rest.
constexpr int slot_bytes = 12;

int columns_of(const Config& config) {
  return config.number("lanes") * config.number("vector") * config.number("chunks");
}

class BucketReduce : public LayerFamily {
 public:
  /// This family is never the default, because on skewed indices most entries overflow their buckets.
  int priority(const LayerTarget&) const override { return 1; }

  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::backward) && may_add_atomically(target.problem) &&
           BackwardPlan::can_group(target.problem) && target.problem.max_active > 0;
  }

  Space space(const LayerTarget& target) const override {
    Space space;
    BackwardPlan::add_prologue_choice(space, target.problem);
    BackwardPlan::add_bias_choice(space, target.problem);
    space.numbers("vector", powers_of_two(1, target.problem.widest_vector()))
        .numbers("lanes", {8, 16, 32})
        .numbers("chunks", {1, 2, 3, 4, 5})
        .numbers("in_flight", {1, 2, 4})
        .numbers("threads", {64, 128, 256}, Level::fine);
    space.restriction = [width = target.problem.width](const Config& config) {
      const int chunks = config.number("chunks");
      return columns_of(config) / chunks * (chunks - 1) < width &&
             config.number("in_flight") * chunks * config.number("vector") <= 32;
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    const int vector = target.problem.widest_vector();
    const std::int64_t chunks = ceil_div(target.problem.width, std::int64_t{32} * vector);
    return Config(name())
        .set("vector", vector)
        .set("lanes", 32)
        .set("chunks", static_cast<int>(ceil_div(chunks, ceil_div(chunks, 3))))
        .set("in_flight", 2)
        .set("threads", 128)
        .set("prologue", target.is_frugal ? "fused" : "apart");
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const LayerProblem& problem = target.problem;
    constexpr int helper_threads = 256, rows = 16, bias_rows = 16,
                  bias_block_rows = helper_threads / 32 * bias_rows;
    BackwardPlan plan(problem, config);
    plan.reserve(ARGS_FIELD(LayerArgs, entry_rows), {0, problem.max_active * slot_bytes});
    plan.reserve(ARGS_FIELD(LayerArgs, entry_keys), {0, problem.max_active * 4});
    const auto kernel = [&](const char* name, int threads, const Constants& more) {
      const Constants shared{{"slot_bytes", slot_bytes}, {"tile", rows}, {"rows", rows}};
      return plan.with_prologue(layer_kernel(problem, name, header, threads, shared + more));
    };
    const std::int64_t bias_slices =
        plan.bias_is_fused() ? ceil_div(problem.width, std::int64_t{32} * problem.widest_vector()) : 0;
    plan.add_reset();
    plan.add({kernel("fill_buckets", helper_threads,
                     {{"fused_bias", plan.bias_is_fused()}, {"bias_rows", bias_rows}}),
              {0, bias_slices + bias_block_rows / rows, bias_block_rows}});
    const int threads = config.number("threads");
    const double bytes = gathered_bytes(problem);
    plan.add(
        {kernel("bucket_reduce", threads, numbers_of(config, {"vector", "lanes", "chunks", "in_flight"})),
         {ceil_div(problem.width, columns_of(config)) *
          ceil_div(problem.inputs, threads / config.number("lanes"))},
         0,
         {.memory = batch_bytes(problem) + table_bytes(problem),
          .l2 = bytes,
          .on_chip = bytes * narrowness(config, 128),
          .registers = 48}});
    plan.add({kernel("add_overflow", helper_threads, {}), {std::int64_t{4} * target.device.processors}});
    return plan.finish();
  }
};

}  // namespace

DEFINE_FAMILY(BucketReduce, bucket_reduce)

}  // namespace sparsesmith
