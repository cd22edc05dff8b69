#include "kernels/nnue/forward/forward_plan.hpp"

namespace sparsesmith {
namespace {

/// A few columns past the last whole slice cost as much latency as a slice, unless they ride along with it.
bool can_fold_tail(const Config& config, std::int64_t width) {
  const std::int64_t tail = width % slice_columns(config);
  return width > slice_columns(config) && tail > 0 &&
         tail <= std::int64_t{config.number("lanes")} * config.number("vector");
}

class SlicedGather : public LayerFamily {
 public:
  int priority(const LayerTarget&) const override { return 10; }

  /// A slice may reach into the PSQT columns, which a packed table keeps apart.
  bool supports(const LayerTarget& target) const override {
    return is_gpu_pass(target, Direction::forward) && stages_of(target.problem).pack == nullptr;
  }

  Space space(const LayerTarget& target) const override {
    const std::int64_t width = target.problem.width;
    Space space;
    add_epilogue_choices(space, target.problem);
    add_slice_choices(space, widest_table_vector(target.problem, {}), width, least_gather_lanes);
    add_gather_choices(space, target.problem, 1);
    space.choices("tail", {"apart", "folded"});
    space.restriction = [width, shared = space.restriction](const Config& config) {
      return shared(config) && (config.is("tail", "apart") || can_fold_tail(config, width));
    };
    return space;
  }

  Config guess(const LayerTarget& target) const override {
    const LayerProblem& problem = target.problem;
    // Short rows and small batches wait for their indices, and so want many light warps.
    if (problem.dtype == DataType::float32 && problem.alignment == 16 && problem.width > 512 &&
        (problem.max_active <= 32 || problem.most_rows() <= 2048)) {
      return slice_guess(name(), 4, problem.width, 128, 32)
          .set("in_flight", 2)
          .set("rows", problem.max_active <= 16 && problem.most_rows() >= 16384 ? 4 : 1);
    }
    // Values double a row's shuffles, which two rows in a warp share.
    if (problem.values && problem.alignment == 16 && problem.dtype == DataType::float32 &&
        problem.width >= 128 && !is_bound_by_memory(target.device)) {
      Config config = slice_guess(name(), 4, problem.width, 128, 16).set("in_flight", 2).set("threads", 64);
      return config.set("tail", can_fold_tail(config, problem.width) ? "folded" : "apart");
    }
    // Narrower slices keep more rows in L1, which pays where rows are long and name many.
    const int lanes = problem.width > 256 && problem.max_active > 64 ? 16 : 32;
    Config config = slice_guess(name(), widest_table_vector(problem, {}), problem.width,
                                lanes * 16 / problem.element_bytes(), problem.alignment == 16 ? lanes : 32);
    config.set("in_flight", std::min(4, config.number("lanes")));
    return config.set("tail", can_fold_tail(config, target.problem.width) ? "folded" : "apart");
  }

  Plan plan(const LayerTarget& target, const Config& config) const override {
    const std::int64_t slices =
        ceil_div(target.problem.width, slice_columns(config)) - (config.is("tail", "folded") ? 1 : 0);
    const int rows_per_block = config.number("threads") / config.number("lanes") * config.number("rows");
    return forward_plan(
        target, config,
        {gather_kernel(target, config, "sliced_gather", "kernels/nnue/families/sliced_gather/kernel.cuh",
                       {{"slices", slices}}),
         {0, slices, rows_per_block},
         0,
         gather_traffic(target.problem, config, config.is("order", "slices") ? 0.6 : 0.85)});
  }
};

}  // namespace

DEFINE_FAMILY(SlicedGather, sliced_gather)

}  // namespace sparsesmith
