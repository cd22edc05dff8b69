// The adapter of the update. One C call becomes several launches if the model has many tensors.
#include "api/call_builder.hpp"
#include "kernels/update/update/args.h"
#include "kernels/update/update/problem.hpp"
#include "sparsesmith/update.h"

namespace sparsesmith {
namespace {

static_assert(sizeof(sparsesmith_update_group) == sizeof(UpdateGroup) &&
              sizeof(sparsesmith_update_progress) == sizeof(UpdateProgress) &&
              sizeof(sparsesmith_update_totals) == sizeof(UpdateTotals));

using Builder = CallBuilder<UpdateProblem, UpdateArgs>;
using UpdateCall = TypedCall<UpdateProblem, UpdateArgs>;

void add_tensor(Builder& builder, UpdatedTensor& to, const sparsesmith_update_tensor& from) {
  const UpdateProblem& problem = builder.problem;
  const bool has_elements = from.count > 0, is_sgd = problem.rule == UpdateRule::sgd;
  builder.add_typed(to.weight, "weight", from.weight, has_elements);
  builder.add_typed(to.gradient, "gradient", from.gradient, has_elements);
  builder.add_typed(to.moment, "moment", from.moment, has_elements && !is_sgd);
  if (problem.rule == UpdateRule::ranger)
    builder.add_typed(to.other_moment, "other_moment", from.other_moment, has_elements);
  if (!is_sgd) builder.add_typed(to.variance, "variance", from.variance, has_elements);
  if (problem.lookahead) builder.add_typed(to.slow_weight, "slow_weight", from.slow_weight, has_elements);
  builder.add_array(to.progress, "progress", from.progress, alignof(UpdateProgress), true);
  if (from.touched_rows == nullptr) return;
  constexpr std::int64_t longest_row = 1 << 28;
  require(from.row_elements >= 1 && from.row_elements <= longest_row,
          "row_elements is {}; it must be from 1 to {}", from.row_elements, longest_row);
  // The kernels look up the rows of a vector's two ends, so a row must be no shorter than a vector.
  if (from.row_elements < 4) return;
  builder.add_array(to.touched_rows, "touched_rows", from.touched_rows, 1, true);
  to.row_elements = static_cast<int>(from.row_elements);
}

/// The launch for as many tensors as fit, from `first` on.
UpdateCall make_call(const sparsesmith_update_args& a, std::int64_t first, UpdateStage stage,
                     Purpose purpose) {
  Builder builder(a, update_operation(), Direction::forward, purpose);
  UpdateProblem& problem = builder.problem;
  UpdateArgs& args = builder.args;
  problem.rule = static_cast<UpdateRule>(a.rule);
  problem.clip = a.max_grad_norm != nullptr;
  problem.stable_decay = a.stable_decay != 0;
  problem.lookahead = a.lookahead != 0;
  problem.stage = stage;
  args.tensor_count = static_cast<int>(std::min<std::int64_t>(a.tensor_count - first, tensors_per_launch));
  std::int64_t pieces = 0;
  for (int i = 0; i < args.tensor_count; ++i) {
    const sparsesmith_update_tensor& from = a.tensors[first + i];
    require(from.count >= 0 && from.count <= (largest_batch - pieces) * piece_elements,
            "the count of tensor {} is {}", first + i, from.count);
    require(from.group >= 0 && from.group < a.group_count, "the group of tensor {} is {}, of {} groups",
            first + i, from.group, a.group_count);
    problem.touched_rows |= from.touched_rows != nullptr;
    args.tensors[i].count = from.count;
    args.tensors[i].group = static_cast<int>(from.group);
    args.tensors[i].first_piece = static_cast<int>(pieces);
    // An empty tensor takes a piece too, so that its steps are counted.
    pieces += std::max<std::int64_t>(1, ceil_div(from.count, piece_elements));
  }
  builder.validate(pieces);
  for (int i = 0; i < args.tensor_count; ++i) add_tensor(builder, args.tensors[i], a.tensors[first + i]);
  builder.add_array(args.groups, "groups", a.groups, sizeof(double), pieces > 0);
  builder.add_array(args.max_grad_norm, "max_grad_norm", a.max_grad_norm, sizeof(double), false);
  builder.add_array(args.totals, "totals", a.totals, sizeof(float), problem.needs_totals());
  args.adds_to_totals = first > 0 ? 1 : 0;
  return builder.finish();
}

/// Gives each of the step's launches to `visit`, in order.
template <class Visit>
void for_each_call(const sparsesmith_update_args* given, Purpose purpose, Visit visit) {
  sparsesmith_update_args a = at_current_size(given);
  require(a.rule >= SPARSESMITH_ADAMW && a.rule <= SPARSESMITH_RANGER,
          "rule is {}; use SPARSESMITH_ADAMW, SPARSESMITH_SGD or SPARSESMITH_RANGER", a.rule);
  require(a.tensor_count >= 0, "tensor_count is {}", a.tensor_count);
  require(a.tensors != nullptr || a.tensor_count == 0, "tensors is NULL");
  require(a.group_count <= std::numeric_limits<int>::max(), "group_count is {}", a.group_count);
  a.deterministic = 0;
  const auto run_stage = [&](UpdateStage stage) {
    for (std::int64_t first = 0; first == 0 || first < a.tensor_count; first += tensors_per_launch)
      visit(make_call(a, first, stage, purpose));
  };
  if (a.tensor_count <= tensors_per_launch || (a.max_grad_norm == nullptr && a.stable_decay == 0))
    return run_stage(UpdateStage::whole);
  run_stage(UpdateStage::measure);
  run_stage(UpdateStage::apply);
}

/// The choice for the launch with the most pieces, with the largest workspace of any launch.
sparsesmith_choice prepare_all(Runtime& runtime, const sparsesmith_update_args* args, Purpose purpose) {
  sparsesmith_choice choice{};
  int most_pieces = 0;
  for_each_call(args, purpose, [&](const UpdateCall& call) {
    const PreparedPointer prepared = runtime.prepare(call, false);
    choice.workspace_bytes = std::max(choice.workspace_bytes, prepared->workspace_bytes(call.args));
    if (call.args.rows < most_pieces) return;
    most_pieces = call.args.rows;
    choice = choice_of(*prepared, sizeof choice, choice.workspace_bytes);
  });
  return choice;
}

}  // namespace
}  // namespace sparsesmith

using namespace sparsesmith;

sparsesmith_status sparsesmith_update_prepare(sparsesmith_runtime* runtime,
                                              const sparsesmith_update_args* args, int32_t direction, int32_t,
                                              sparsesmith_choice* choice) {
  return guarded([&] {
    require(direction == SPARSESMITH_FORWARD, "direction is {}; the update has only SPARSESMITH_FORWARD",
            direction);
    const std::uint64_t size = size_of(choice, "choice");
    sparsesmith_choice found = prepare_all(non_null(runtime, "runtime"), args, Purpose::prepare);
    found.struct_size = size;
    give(choice, found);
  });
}

sparsesmith_status sparsesmith_update_forward(sparsesmith_runtime* runtime,
                                              const sparsesmith_update_args* args) {
  return guarded([&] {
    Runtime& launcher = non_null(runtime, "runtime");
    const sparsesmith_update_args a = at_current_size(args);
    // All the launches are checked before the first, so that a refused step changes no weight.
    if (a.tensor_count > tensors_per_launch) {
      const std::int64_t needed = prepare_all(launcher, args, Purpose::launch).workspace_bytes,
                         given = a.workspace == nullptr ? 0 : a.workspace_bytes;
      if (given < needed) {
        fail(Failure::workspace_too_small,
             "the workspace has {} bytes but this step needs {}; prepare tells the size", given, needed);
      }
    }
    for_each_call(args, Purpose::launch, [&](const UpdateCall& call) { launcher.launch(call); });
  });
}
