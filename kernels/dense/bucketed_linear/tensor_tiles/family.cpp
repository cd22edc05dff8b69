#include "kernels/dense/bucketed_linear/plan.hpp"

namespace sparsesmith {
namespace {

/// A warp takes up to 64 columns, or fewer where that leaves the block under `warps` warps.
Tiling tensor_tiling(int span, int rows, int columns, int depth, int warps) {
  return {true,
          span,
          rows,
          columns,
          depth,
          0,
          std::clamp(std::max(warps * 16 / rows, columns / 64), 1, columns / 16)};
}

Tiling forward_on_cores(const BucketedProblem& problem, const Config& config) {
  const int rows = config.number("rows");
  return tensor_tiling(rows, rows, side_for(problem.out_features, 16, 128), config.number("depth"),
                       config.number("warps"));
}

Tiling inputs_on_cores(const BucketedProblem& problem, const Config& config) {
  const int rows = config.number("input_rows");
  return tensor_tiling(rows, rows, config.number("input_columns"), side_for(problem.out_features, 16, 64),
                       config.number("warps"));
}

Tiling weights_on_cores(const BucketedProblem& problem, const Config& config) {
  return tensor_tiling(config.number("chunk"), side_for(problem.out_features, 16, 64),
                       config.number("columns"), config.number("depth"), config.number("warps"));
}

class TensorTiles : public FamilyOf<BucketedProblem> {
 public:
  /// An activation's slope would take the output's gradient out of its 16 bits.
  bool supports(const BucketedTarget& target) const override {
    const BucketedProblem& problem = target.problem;
    return target.device.kind == DeviceKind::cuda && target.device.architecture >= 80 &&
           problem.dtype != DataType::float32 && problem.alignment == 16 &&
           (problem.direction == Direction::forward || problem.activation == Activation::none);
  }
  int priority(const BucketedTarget&) const override { return 20; }

  Config guess(const BucketedTarget& target) const override {
    const BucketedProblem& problem = target.problem;
    Config config(name());
    config.set("warps", 8).set("depth", 64);
    if (problem.direction == Direction::forward)
      return config.set("rows", 64).set("depth", side_for(problem.in_features, 32, 128));
    const int columns = side_for(problem.in_features, 32, 128);
    return config.set("chunk", usual_chunk(target))
        .set("columns", columns)
        .set("input_rows", 64)
        .set("input_columns", columns);
  }

  Space space(const BucketedTarget& target) const override {
    const BucketedProblem problem = target.problem;
    Space space;
    space.numbers("warps", {4, 8}).numbers("depth", {32, 64, 128});
    if (problem.direction == Direction::forward) {
      space.numbers("rows", powers_of_two(32, 128));
      space.restriction = [=](const Config& config) { return forward_on_cores(problem, config).is_sound(); };
      return space;
    }
    const std::vector<int> columns = powers_of_two(32, side_for(problem.in_features, 32, 128));
    space.numbers("chunk", powers_of_two(64, 2048))
        .numbers("columns", columns)
        .numbers("input_rows", powers_of_two(32, 128), Level::fine)
        .numbers("input_columns", columns, Level::fine);
    space.restriction = [=](const Config& config) {
      return weights_on_cores(problem, config).is_sound() && inputs_on_cores(problem, config).is_sound();
    };
    return space;
  }

  Plan plan(const BucketedTarget& target, const Config& config) const override {
    const BucketedProblem& problem = target.problem;
    if (problem.direction == Direction::forward)
      return bucketed_forward_plan(problem, forward_on_cores(problem, config));
    return bucketed_backward_plan(problem, weights_on_cores(problem, config),
                                  inputs_on_cores(problem, config));
  }
};

}  // namespace

DEFINE_FAMILY(TensorTiles, tensor_tiles)

}  // namespace sparsesmith
