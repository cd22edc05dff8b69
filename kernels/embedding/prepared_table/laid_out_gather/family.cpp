// row_gather, from a copy of the table in a layout of its own choosing. `in_flight` is its prefetch depth.
#include "kernels/embedding/prepared_table/layout.hpp"

namespace sparsesmith {
namespace {

class LaidOutGather : public LookupFamily {
 public:
  bool serves(const Operation& operation) const override { return &operation == &prepared_table_operation(); }
  bool supports(const LookupTarget& target) const override { return is_gpu_pass(target, Direction::forward); }
  int priority(const LookupTarget&) const override { return 10; }

  Space space(const LookupTarget& target) const override {
    Space space = row_space(target.problem);
    add_layout_choices(space, target.problem);
    return space;
  }

  Config guess(const LookupTarget& target) const override { return row_guess(name(), target.problem); }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    constexpr const char* header = "kernels/embedding/prepared_table/upkeep.cuh";
    constexpr int threads = 256, each = 8;
    const LookupProblem& problem = target.problem;
    const SourceLayout layout = layout_of(problem, config);
    Step upkeep =
        layout.tiered
            ? Step{embedding_kernel(problem, "note_lookups", header, threads,
                                    {{"vector", 1}, {"each", each}}),
                   per_entries(problem, 1, threads * each), 32 * sizeof(unsigned)}
            : Step{.kernel = embedding_kernel(problem, "lay_out_table", header, threads, {{"vector", 1}}),
                   .blocks = {std::min<std::int64_t>(ceil_div(problem.inputs * problem.width, threads),
                                                     1 << 16)},
                   .sets_up = true};
    layout.apply(upkeep.kernel);
    Plan plan{.steps = lookup_steps(target, config, layout), .kept_bytes = laid_out_bytes(problem, layout)};
    plan.steps.push_back(upkeep);
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(LaidOutGather, laid_out_gather)

}  // namespace sparsesmith
