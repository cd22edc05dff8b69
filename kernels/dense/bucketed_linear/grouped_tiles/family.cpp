#include "kernels/dense/bucketed_linear/plan.hpp"

namespace sparsesmith {
namespace {

Tiling forward_tiling(const BucketedProblem& problem, const Config& config) {
  const int rows = config.number("rows");
  return {false,
          rows,
          rows,
          side_for(problem.out_features, 4, 64),
          config.number("depth"),
          config.number("each"),
          config.number("splits")};
}

Tiling input_tiling(const BucketedProblem& problem, const Config& config) {
  const int rows = config.number("input_rows");
  return {false,
          rows,
          rows,
          config.number("input_columns"),
          side_for(problem.out_features, 8, 32),
          config.number("input_each"),
          1};
}

Tiling weight_tiling(const BucketedProblem& problem, const Config& config) {
  const int rows = side_for(problem.out_features, 4, 32);
  return {false,
          config.number("chunk"),
          rows,
          config.number("columns"),
          32,
          std::min(rows, config.number("each")),
          config.number("splits")};
}

/// Shares the terms among as many threads as give a block up to `threads`.
Config with_threads(Config& config, int threads, const std::function<Tiling()>& tiling) {
  config.set("splits", 1);
  return config.set("splits", std::clamp(threads / tiling().threads(), 1, 8));
}

class GroupedTiles : public FamilyOf<BucketedProblem> {
 public:
  bool supports(const BucketedTarget& target) const override {
    return target.device.kind == DeviceKind::cuda;
  }
  int priority(const BucketedTarget&) const override { return 10; }

  Config guess(const BucketedTarget& target) const override {
    const BucketedProblem& problem = target.problem;
    const std::int64_t in = problem.in_features, out = problem.out_features;
    const bool is_large = in >= 256 && out > 16;
    Config config("grouped_tiles");
    config.set("each", is_large ? 8 : 4);
    if (problem.direction == Direction::forward) {
      config.set("rows", 64).set("depth", is_large ? 64 : 32);
      if (in >= 256 && out > 8 && !is_large)
        return config.set("rows", 32).set("depth", 64).set("each", 8).set("splits", 4);
      return with_threads(config, 256, [&] { return forward_tiling(problem, config); });
    }
    config.set("chunk", usual_chunk(target))
        .set("columns", side_for(in, 32, 128))
        .set("input_rows", 64)
        .set("input_columns", side_for(in, 32, 64))
        .set("input_each", is_large ? 8 : 4);
    return with_threads(config, 128, [&] { return weight_tiling(problem, config); });
  }

  Space space(const BucketedTarget& target) const override {
    const BucketedProblem problem = target.problem;
    Space space;
    space.numbers("each", {4, 8}).numbers("splits", powers_of_two(1, 8));
    if (problem.direction == Direction::forward) {
      space.numbers("rows", powers_of_two(32, 128)).numbers("depth", powers_of_two(16, 64));
      space.restriction = [=](const Config& config) { return forward_tiling(problem, config).is_sound(); };
      return space;
    }
    const std::vector<int> columns = powers_of_two(32, side_for(problem.in_features, 32, 128));
    space.numbers("chunk", powers_of_two(64, 2048))
        .numbers("columns", columns)
        .numbers("input_rows", powers_of_two(32, 128), Level::fine)
        .numbers("input_columns", columns, Level::fine)
        .numbers("input_each", {4, 8}, Level::fine);
    space.restriction = [=](const Config& config) {
      return weight_tiling(problem, config).is_sound() && input_tiling(problem, config).is_sound();
    };
    return space;
  }

  Plan plan(const BucketedTarget& target, const Config& config) const override {
    const BucketedProblem& problem = target.problem;
    if (problem.direction == Direction::forward)
      return bucketed_forward_plan(problem, forward_tiling(problem, config));
    return bucketed_backward_plan(problem, weight_tiling(problem, config), input_tiling(problem, config));
  }
};

}  // namespace

DEFINE_FAMILY(GroupedTiles, grouped_tiles)

}  // namespace sparsesmith
