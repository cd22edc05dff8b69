#include "kernels/common/planning.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/sparse_linear/sorted_reduce/kernel.cuh";

void add_sort(BackwardPlan& plan, const Problem& problem, bool clears) {
  constexpr int threads = 256, scan_threads = 1024, rows = 2 * threads / 32;
  plan.add_scratch({(problem.inputs + 1) * 4});
  plan.add_entry_scratch();
  plan.add_entry_scratch();
  plan.add_entry_scratch(problem.values);
  plan.add({make_kernel(problem, "reset_counters", header, scan_threads),
            {ceil_div(problem.inputs + 1, scan_threads)}});
  plan.add({make_kernel(problem, "count_features", header, threads,
                        Constants{{"rows", rows}} + plan.clear_constants()),
            {clears ? plan.clear_pieces() : 0, 1, rows},
            0,
            {.memory = clears ? table_bytes(problem) : 0}});
  plan.add({make_kernel(problem, "allot_runs", header, scan_threads),
            {ceil_div(problem.inputs, scan_threads)},
            33 * sizeof(unsigned)});
  plan.add({make_kernel(problem, "place_entries", header, threads, {{"rows", rows}}), {0, 1, rows}});
}

class SortedReduce final : public Family {
 public:
  std::string_view name() const override { return "sorted_reduce"; }
  int priority(const Target&) const override { return 20; }

  /// Positions among the entries are 32-bit, with room for each group's share to be rounded up.
  bool supports(const Target& target) const override {
    return is_gpu_pass(target, Direction::backward) &&
           target.problem.most_rows() * (target.problem.max_active + 256) <= std::int64_t{1} << 31;
  }

  Space space(const Target& target) const override {
    Space space;
    BackwardPlan::add_choices(space, target.problem);
    add_slice_choices(space, target.problem, target.problem.width);
    space.choices("clear", {"fused", "apart"}, Level::fusion)
        .numbers("in_flight", {2, 4, 8})
        .numbers("rows", {1, 2, 4, 8, 16}, Level::fine);
    space.restriction = [](const Config& config) {
      return slice_is_sound(config) &&
             config.number("in_flight") * slice_chunks(config) * config.number("vector") <= 64;
    };
    return space;
  }

  Config guess(const Target& target) const override {
    return slice_guess(std::string(name()), target.problem, target.problem.width, 128, 32)
        .set("in_flight", 4)
        .set("rows", 1)
        .set("bias", "apart");
  }

  Plan plan(const Target& target, const Config& config) const override {
    const Problem& problem = target.problem;
    BackwardPlan plan(problem, config);
    add_sort(plan, problem, config.is("clear", "fused"));
    if (config.is("clear", "apart")) plan.add_clearing();
    const int threads = config.number("threads");
    const Constants constants = slice_constants(config) + numbers_of(config, {"in_flight", "rows"}) +
                                Constants{{"feature_bits", 32}, {"fused_bias", plan.bias_is_fused()}};
    plan.add({plan.reading_gradient(make_kernel(problem, "sorted_reduce", header, threads, constants)),
              {0, ceil_div(problem.width, slice_columns(config)),
               std::int64_t{threads} / config.number("lanes") * config.number("rows")},
              0,
              gather_traffic(problem, config, 1)});
    return plan.finish();
  }
};

}  // namespace

const Family& sorted_reduce_family() {
  static const SortedReduce family;
  return family;
}

}  // namespace sparsesmith
