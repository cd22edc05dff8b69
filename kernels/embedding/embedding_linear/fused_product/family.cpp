#include "kernels/embedding/lookup/planning.hpp"

namespace sparsesmith {
namespace {

class FusedProduct : public LookupFamily {
 public:
  bool serves(const Operation& operation) const override {
    return &operation == &embedding_linear_operation();
  }
  bool supports(const LookupTarget& target) const override { return is_gpu_pass(target, Direction::forward); }
  int priority(const LookupTarget&) const override { return 20; }

  Space space(const LookupTarget&) const override {
    return Space()
        .numbers("tile_rows", {32, 64, 128})
        .numbers("tile_columns", {32, 64, 128})
        .numbers("depth", {8, 16, 32})
        .numbers("blocks", {1, 2}, Level::fine);
  }

  Config guess(const LookupTarget& target) const override {
    return Config(name())
        .set("tile_rows", target.problem.most_rows() >= 1 << 14 ? 128 : 64)
        .set("tile_columns", covering_power_of_two(target.problem.outputs))
        .set("depth", 16);
  }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    const LookupProblem& problem = target.problem;
    const std::int64_t rows = config.number("tile_rows"), columns = config.number("tile_columns");
    const Constants constants = numbers_of(config, {"tile_rows", "tile_columns", "depth"}) +
                                Constants{{"vector", problem.widest_vector()}, {"outputs", problem.outputs}};
    Step step{embedding_kernel(problem, "fused_product",
                               "kernels/embedding/embedding_linear/fused_product/kernel.cuh", 256, constants),
              {0, ceil_div(problem.outputs, columns), rows},
              (rows + columns + 8) * config.number("depth") * 4};
    step.kernel.resident_blocks = config.number("blocks");
    return {{step}};
  }
};

}  // namespace

DEFINE_FAMILY(FusedProduct, fused_product)

}  // namespace sparsesmith
