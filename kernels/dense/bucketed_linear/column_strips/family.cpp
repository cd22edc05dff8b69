#include "kernels/dense/bucketed_linear/plan.hpp"

namespace sparsesmith {
namespace {

const std::vector<int> spans{32, 64, 96, 128, 160, 192, 224, 256, 320, 384};

class ColumnStrips : public FamilyOf<BucketedProblem> {
 public:
  bool supports(const BucketedTarget& target) const override {
    const BucketedProblem& problem = target.problem;
    return is_gpu_pass(target, Direction::backward) && problem.dtype == DataType::float32 &&
           problem.widest_vector() == 4 && problem.out_features <= 32;
  }

  /// A thread's columns are few, so it takes many inputs and rows to fill the GPU.
  int priority(const BucketedTarget& target) const override {
    return target.problem.in_features >= 256 && target.problem.in_features * target.problem.bucket >= 1 << 22
               ? 20
               : 5;
  }

  Space space(const BucketedTarget& target) const override {
    Space space;
    space.numbers("span", spans)
        .numbers("each", {1, 2, 4})
        .numbers("in_flight", {4, 8})
        .numbers("warps", {8, 12, 16})
        .numbers("threads", {64, 128}, Level::fine);
    space.restriction = [outputs = target.problem.out_features](const Config& config) {
      return config.number("each") * outputs <= 64;
    };
    return space;
  }

  Config guess(const BucketedTarget& target) const override {
    const BucketedProblem& problem = target.problem;
    Config config(name());
    // With 32 outputs, eight rows in flight spill on every GPU but sm_90, and twelve warps from sm_100 on.
    config.set("each", 2)
        .set("threads", 128)
        .set("in_flight", target.device.architecture != 90 && problem.out_features > 16 ? 4 : 8)
        .set("warps", problem.out_features <= 16          ? 16
                      : target.device.architecture >= 100 ? 8
                                                          : 12);
    // Blocks run in waves, and each costs about 32 rows besides its own.
    const auto time_of = [&](int span) {
      const std::int64_t blocks =
                             (problem.bucket / span + problem.buckets / 2 + 1) * strips_of(problem, config),
                         resident = std::min<std::int64_t>(
                             config.number("warps") / 4,
                             target.device.shared_bytes_per_block / bytes_for(problem, span));
      return ceil_div(blocks, resident * target.device.processors) * (span + 32) * resident;
    };
    return config.set("span", *std::ranges::min_element(spans, {}, time_of));
  }

  Plan plan(const BucketedTarget& target, const Config& config) const override {
    const BucketedProblem& problem = target.problem;
    const int span = config.number("span"), threads = config.number("threads");
    const auto elements = static_cast<double>(problem.bucket * problem.in_features);
    Step step{
        bucketed_kernel(
            problem, "strip_gradients", "kernels/dense/bucketed_linear/column_strips/kernel.cuh", threads,
            numbers_of(config, {"span", "each", "in_flight"}) + Constants{{"has_tensor_cores", 0}}),
        for_each_span(problem, span, strips_of(problem, config)),
        bytes_for(problem, span),
        {.memory = 8 * elements,
         .on_chip = elements * static_cast<double>(problem.out_features) * 2,
         .registers = 40 + 2 * config.number("each") * static_cast<int>(problem.out_features)}};
    step.kernel.resident_blocks = config.number("warps") * 32 / threads;
    return plan_with_partials(problem, span, step, std::nullopt);
  }

 private:
  static std::int64_t strips_of(const BucketedProblem& problem, const Config& config) {
    return ceil_div(problem.in_features, std::int64_t{config.number("threads")} * config.number("each"));
  }

  static std::int64_t bytes_for(const BucketedProblem& problem, int span) {
    return 4 * (problem.out_features + 1) * span;
  }
};

}  // namespace

DEFINE_FAMILY(ColumnStrips, column_strips)

}  // namespace sparsesmith
