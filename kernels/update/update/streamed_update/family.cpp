#include "kernels/common/planning.hpp"
#include "kernels/common/rules.h"
#include "kernels/update/update/args.h"
#include "kernels/update/update/problem.hpp"

namespace sparsesmith {
namespace {

using UpdateTarget = TargetOf<UpdateProblem>;

constexpr const char* header = "kernels/update/update/streamed_update/kernel.cuh";

Step scalar_step(const UpdateProblem& problem) {
  const int threads = problem.measures() ? 1024 : 32;
  return {.kernel = make_kernel(problem, "settle_scalars", header, threads,
                                {{"rule", static_cast<int>(problem.rule)},
                                 {"clip", problem.clip},
                                 {"stable_decay", problem.stable_decay},
                                 {"lookahead", problem.lookahead},
                                 {"measures", problem.measures()},
                                 {"applies", problem.applies()}}),
          .blocks = {.each = 1, .group = largest_batch},
          .shared_bytes = tensors_per_launch * (threads / 32 + 1) * 4};
}

class StreamedUpdate : public FamilyOf<UpdateProblem> {
 public:
  bool supports(const UpdateTarget& target) const override { return is_gpu_pass(target, Direction::forward); }
  int priority(const UpdateTarget&) const override { return 10; }

  Config guess(const UpdateTarget& target) const override {
    return Config("streamed_update")
        .set("threads", 256)
        .set("in_flight", 1)
        .set("sum_threads", target.problem.touched_rows ? 128 : 256);
  }

  Space space(const UpdateTarget& target) const override {
    const UpdateProblem& problem = target.problem;
    Space space;
    if (problem.measures()) space.numbers("sum_threads", powers_of_two(128, 512), Level::fine);
    if (problem.measures() && problem.touched_rows)
      space.choices("measured", {"touched", "all"}, Level::fusion);
    if (!problem.applies()) return space;
    space.numbers("threads", powers_of_two(128, 512))
        .numbers("in_flight", {1, 2})
        .choices("stores", {"plain", "streaming"}, Level::fine);
    if (problem.measures())
      space.choices("zeros", {"skip", "read"}, Level::fusion).choices("order", {"backwards", "forwards"});
    return space;
  }

  Plan plan(const UpdateTarget& target, const Config& config) const override {
    const UpdateProblem& problem = target.problem;
    const Constants zeros{{"skips_zeros", config.is("zeros", "skip")}};
    const double tensor_bytes = 4.0 * piece_elements * static_cast<double>(problem.bucket);
    Plan plan;
    if (problem.measures()) {
      plan.reserve(ARGS_FIELD(UpdateArgs, piece_squares), {.each = sizeof(float)});
      const int threads = config.number("sum_threads"),
                pieces = problem.touched_rows && !problem.applies() ? 8 : 1;
      plan.steps.push_back(
          {.kernel = make_kernel(
               problem, "sum_squares", header, threads,
               zeros + Constants{{"reads_flags", config.is("measured", "touched")}, {"pieces", pieces}}),
           .blocks = {.each = 1, .group = pieces},
           .shared_bytes = threads / 32 * 8,
           .traffic = {.memory = tensor_bytes}});
    }
    plan.steps.push_back(scalar_step(problem));
    if (!problem.applies()) return plan;
    if (config.is("zeros", "skip"))
      plan.reserve(ARGS_FIELD(UpdateArgs, nonzero_runs), {.each = sizeof(unsigned)});
    plan.reserve(ARGS_FIELD(UpdateArgs, coefficients),
                 {.fixed = tensors_per_launch * sizeof(rule::Coefficients)});
    const int threads = config.number("threads"), in_flight = config.number("in_flight");
    plan.steps.push_back(
        {.kernel = make_kernel(problem, "apply_update", header, threads,
                               zeros + Constants{{"rule", static_cast<int>(problem.rule)},
                                                 {"clip", problem.clip},
                                                 {"lookahead", problem.lookahead},
                                                 {"has_flags", problem.touched_rows},
                                                 {"in_flight", in_flight},
                                                 {"streams", config.is("stores", "streaming")},
                                                 {"backwards", config.is("order", "backwards")}}),
         .blocks = {.each = piece_elements / (4 * threads * in_flight)},
         .traffic = {.memory = 7 * tensor_bytes}});
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(StreamedUpdate, streamed_update)

}  // namespace sparsesmith
