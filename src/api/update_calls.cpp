// The adapters of the update and of deferred rows. One C call of the update becomes several launches if the
// model has many tensors or deferred tables.
#include "api/update_calls.hpp"

#include "api/call_builder.hpp"
#include "kernels/common/rules.h"

namespace sparsesmith {
namespace {

static_assert(sizeof(sparsesmith_update_group) == sizeof(UpdateGroup) &&
              sizeof(sparsesmith_update_progress) == sizeof(UpdateProgress) &&
              sizeof(sparsesmith_update_totals) == sizeof(UpdateTotals) &&
              sizeof(sparsesmith_history_counts) == offsetof(HistoryHeader, is_open));

using DeferredBuilder = CallBuilder<DeferredProblem, DeferredArgs>;

UpdateRule rule_named(int rule) {
  require(rule >= SPARSESMITH_ADAMW && rule <= SPARSESMITH_RANGER,
          "rule is {}; use SPARSESMITH_ADAMW, SPARSESMITH_SGD or SPARSESMITH_RANGER", rule);
  return static_cast<UpdateRule>(rule);
}

void require_row_elements(const sparsesmith_update_tensor& tensor) {
  constexpr std::int64_t longest_row = 1 << 28;
  require(tensor.row_elements >= 1 && tensor.row_elements <= longest_row,
          "row_elements is {}; it must be from 1 to {}", tensor.row_elements, longest_row);
}

/// Adds the weights and the optimizer's state.
template <class Builder>
void add_state(Builder& builder, UpdatedTensor& to, const sparsesmith_update_tensor& from, bool lookahead) {
  const bool has_elements = from.count > 0, is_sgd = builder.problem.rule == UpdateRule::sgd;
  builder.add_typed(to.weight, "weight", from.weight, has_elements);
  builder.add_typed(to.moment, "moment", from.moment, has_elements && !is_sgd);
  if (builder.problem.rule == UpdateRule::ranger)
    builder.add_typed(to.other_moment, "other_moment", from.other_moment, has_elements);
  if (!is_sgd) builder.add_typed(to.variance, "variance", from.variance, has_elements);
  if (lookahead) builder.add_typed(to.slow_weight, "slow_weight", from.slow_weight, has_elements);
}

/// Adds what only a step needs.
template <class Builder>
void add_gradient(Builder& builder, UpdatedTensor& to, const sparsesmith_update_tensor& from) {
  to.group = static_cast<int>(from.group);
  builder.add_typed(to.gradient, "gradient", from.gradient, from.count > 0);
  builder.add_array(to.progress, "progress", from.progress, alignof(UpdateProgress), true);
  if (from.touched_rows == nullptr) return;
  require_row_elements(from);
  // The kernels look up the rows of a vector's two ends, so a row must be no shorter than a vector.
  if (from.row_elements < 4) return;
  builder.add_array(to.touched_rows, "touched_rows", from.touched_rows, 1, true);
  to.row_elements = static_cast<int>(from.row_elements);
}

template <class Builder>
void add_settings(Builder& builder, const sparsesmith_update_args& a) {
  auto& args = builder.args;
  builder.add_array(args.groups, "groups", a.groups, sizeof(double), builder.has_rows());
  builder.add_array(args.max_grad_norm, "max_grad_norm", a.max_grad_norm, sizeof(double), false);
  builder.add_array(args.totals, "totals", a.totals, sizeof(float),
                    a.max_grad_norm != nullptr || a.stable_decay != 0);
}

bool is_deferred(const sparsesmith_update_args& a, std::int64_t tensor) {
  return a.histories != nullptr && a.histories[tensor] != nullptr;
}

/// The launch for as many tensors as fit, from `next` on, which it moves past them. Only the stage that
/// measures takes deferred tensors.
TypedCall<UpdateProblem, UpdateArgs> dense_call(const sparsesmith_update_args& a, std::int64_t& next,
                                                UpdateStage stage, Purpose purpose) {
  CallBuilder<UpdateProblem, UpdateArgs> builder(a, update_operation(), Direction::forward, purpose);
  UpdateProblem& problem = builder.problem;
  UpdateArgs& args = builder.args;
  problem.rule = rule_named(a.rule);
  problem.clip = a.max_grad_norm != nullptr;
  problem.stable_decay = a.stable_decay != 0;
  problem.lookahead = a.lookahead != 0;
  problem.stage = stage;
  args.adds_to_totals = next > 0 ? 1 : 0;
  std::int64_t pieces = 0;
  for (; next < a.tensor_count && args.tensor_count < tensors_per_launch; ++next) {
    const sparsesmith_update_tensor& from = a.tensors[next];
    require(from.count >= 0 && from.count <= (largest_batch - pieces) * piece_elements,
            "the count of tensor {} is {}", next, from.count);
    require(from.group >= 0 && from.group < a.group_count, "the group of tensor {} is {}, of {} groups", next,
            from.group, a.group_count);
    if (stage != UpdateStage::measure && is_deferred(a, next)) continue;
    problem.touched_rows |= from.touched_rows != nullptr;
    UpdatedTensor& to = args.tensors[args.tensor_count++];
    to.count = from.count;
    to.first_piece = static_cast<int>(pieces);
    if (a.known_squares != nullptr)
      to.known_place = std::max(0, (&non_null(a.known_places, "known_places"))[next] + 1);
    add_state(builder, to, from, problem.lookahead);
    add_gradient(builder, to, from);
    // An empty tensor takes a piece too, so that its steps are counted.
    pieces += std::max<std::int64_t>(1, ceil_div(from.count, piece_elements));
  }
  builder.validate(pieces);
  builder.add_typed(args.known_squares, "known_squares", a.known_squares, false);
  add_settings(builder, a);
  return builder.finish();
}

/// A history has its header, its steps, and two words for each row.
constexpr std::int64_t steps_start = 16,
                       rows_start = steps_start + history_steps * sizeof(rule::Coefficients);

/// Adds a table after the launch's `rows`, and counts its own.
DeferredTable& add_table(DeferredBuilder& builder, std::int64_t& rows, const sparsesmith_update_tensor& from,
                         void* history, bool lookahead) {
  require_row_elements(from);
  const std::int64_t own_rows = from.count / from.row_elements;
  require(from.count > 0 && from.count % from.row_elements == 0 && own_rows <= largest_batch,
          "a deferred table's count is {}; it must be whole rows of {} elements", from.count,
          from.row_elements);
  require(rows == 0 || from.row_elements == builder.problem.width,
          "the tables have rows of {} and of {} elements", builder.problem.width, from.row_elements);
  builder.problem.width = from.row_elements;
  DeferredTable& table = builder.args.tables[builder.args.table_count++];
  table.first_row = static_cast<int>(std::exchange(rows, rows + own_rows));
  if (history == nullptr) return table;
  builder.add_array(table.header, "a history", history, 16, true);
  table.steps.data = static_cast<char*>(history) + steps_start;
  table.done.data = static_cast<char*>(history) + rows_start;
  table.wanted.data = elements<unsigned>(table.done) + own_rows;
  add_state(builder, table.tensor, from, lookahead);
  return table;
}

void validate_tables(DeferredBuilder& builder, std::int64_t rows) {
  require(builder.problem.dtype == DataType::float32, "deferred rows are float32, not {}",
          name_of(builder.problem.dtype));
  for (const DeferredTable& table : builder.args.tables) {
    const UpdatedTensor& t = table.tensor;
    for (const Tensor& array : {t.weight, t.gradient, t.moment, t.other_moment, t.variance, t.slow_weight})
      builder.problem.align_to(reinterpret_cast<std::uintptr_t>(array.data));
  }
  builder.args.rule = static_cast<int>(builder.problem.rule);
  builder.validate(rows);
}

/// The step of the deferred tables of one width that fit in a launch, from tensor `next` on.
TypedCall<DeferredProblem, DeferredArgs> deferred_call(const sparsesmith_update_args& a, std::int64_t& next,
                                                       Purpose purpose) {
  DeferredBuilder builder(a, deferred_rows_operation(), Direction::forward, purpose);
  builder.problem.rule = rule_named(a.rule);
  builder.args.task = a.postpones != 0 ? deferred::postpone_step : deferred::take_step;
  builder.args.stable_decay = a.stable_decay;
  std::int64_t rows = 0;
  for (; next < a.tensor_count && builder.args.table_count < most_deferred_tables; ++next) {
    if (!is_deferred(a, next)) continue;
    const sparsesmith_update_tensor& from = a.tensors[next];
    if (rows > 0 && from.row_elements != builder.problem.width) break;
    add_gradient(builder, add_table(builder, rows, from, a.histories[next], a.lookahead != 0).tensor, from);
    require(a.postpones == 0 || (from.touched_rows != nullptr && from.row_elements >= 4),
            "a postponed step needs touched_rows, and rows of at least 4 elements, but tensor {} lacks that",
            next);
  }
  validate_tables(builder, rows);
  add_settings(builder, a);
  return builder.finish();
}

/// Gives each of the step's launches to `visit`, in order.
template <class Visit>
void for_each_call(const sparsesmith_update_args* given, Purpose purpose, Visit visit) {
  sparsesmith_update_args a = at_current_size(given);
  require(a.tensor_count >= 0, "tensor_count is {}", a.tensor_count);
  require(a.tensors != nullptr || a.tensor_count == 0, "tensors is NULL");
  require(a.group_count <= std::numeric_limits<int>::max(), "group_count is {}", a.group_count);
  a.deterministic = 0;
  const auto run_stage = [&](UpdateStage stage) {
    std::int64_t next = 0;
    do visit(dense_call(a, next, stage, purpose));
    while (next < a.tensor_count);
  };
  const bool needs_totals = a.max_grad_norm != nullptr || a.stable_decay != 0;
  if (needs_totals && (a.tensor_count > tensors_per_launch || a.histories != nullptr)) {
    run_stage(UpdateStage::measure);
    run_stage(UpdateStage::apply);
  } else {
    run_stage(UpdateStage::whole);
  }
  for (std::int64_t next = 0; a.histories != nullptr && next < a.tensor_count;) {
    if (is_deferred(a, next)) {
      visit(deferred_call(a, next, purpose));
    } else {
      ++next;
    }
  }
}

/// The choice for the dense launch with the most pieces, with the largest workspace of any launch.
sparsesmith_choice prepare_all(Runtime& runtime, const sparsesmith_update_args* args, Purpose purpose) {
  sparsesmith_choice choice{};
  int most_pieces = 0;
  for_each_call(args, purpose, [&](const auto& call) {
    const PreparedPointer prepared = runtime.prepare(call, false);
    choice.workspace_bytes = std::max(choice.workspace_bytes, prepared->workspace_bytes(call.args));
    if (call.problem.op != &update_operation() || call.args.rows < most_pieces) return;
    most_pieces = call.args.rows;
    choice = choice_of(*prepared, sizeof choice, choice.workspace_bytes);
  });
  return choice;
}

}  // namespace

TypedCall<DeferredProblem, DeferredArgs> make_call(sparsesmith_catch_up_args a, Direction direction,
                                                   Purpose purpose) {
  require(direction == Direction::forward, "a catch-up has only SPARSESMITH_FORWARD");
  require(a.table_count >= 1 && a.table_count <= most_deferred_tables,
          "table_count is {}; it must be from 1 to {}", a.table_count, most_deferred_tables);
  a.deterministic = 0;
  DeferredBuilder builder(a, deferred_rows_operation(), direction, purpose);
  builder.problem.rule = rule_named(a.rule);
  std::int64_t rows = 0;
  for (std::int64_t t = 0; t < a.table_count; ++t) {
    const sparsesmith_update_tensor& from = (&non_null(a.tables, "tables"))[t];
    UpdatedTensor& to =
        add_table(builder, rows, from, (&non_null(a.histories, "histories"))[t], a.lookahead != 0).tensor;
    builder.add_typed(to.gradient, "gradient", from.gradient, false);
    builder.add_array(to.touched_rows, "touched_rows", from.touched_rows, 1, false);
  }
  validate_tables(builder, rows);
  DeferredArgs& args = builder.args;
  args.task = a.all_rows != 0 ? deferred::catch_up_all : deferred::catch_up_batch;
  if (a.all_rows != 0) return builder.finish();
  require(
      a.positions >= 0 && a.positions <= largest_batch && a.max_active >= 0 && a.max_active <= largest_batch,
      "positions is {} and max_active is {}; each must be from 0 to {}", a.positions, a.max_active,
      largest_batch);
  args.positions = static_cast<int>(a.positions);
  args.max_active = static_cast<int>(a.max_active);
  args.index_bytes = a.index_type == SPARSESMITH_INT64 ? 8 : 4;
  builder.add_rows(args.white, "white_indices", a.white_indices, args.index_bytes, a.max_active,
                   a.indices_stride, a.positions > 0 && a.max_active > 0);
  builder.add_rows(args.black, "black_indices", a.black_indices, args.index_bytes, a.max_active,
                   a.indices_stride, false);
  return builder.finish();
}

}  // namespace sparsesmith

using namespace sparsesmith;

SPARSESMITH_DEFINE_FORWARD(catch_up)

sparsesmith_status sparsesmith_history_bytes(int64_t rows, int64_t* bytes) {
  return guarded([&] {
    require(rows >= 1 && rows <= largest_batch, "rows is {}; it must be from 1 to {}", rows, largest_batch);
    non_null(bytes, "bytes") = rows_start + rows * 2 * std::int64_t{sizeof(unsigned)};
  });
}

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
    if (a.tensor_count > tensors_per_launch || a.histories != nullptr) {
      const std::int64_t needed = prepare_all(launcher, args, Purpose::launch).workspace_bytes,
                         given = a.workspace == nullptr ? 0 : a.workspace_bytes;
      if (given < needed) {
        fail(Failure::workspace_too_small,
             "the workspace has {} bytes but this step needs {}; prepare tells the size", given, needed);
      }
    }
    for_each_call(args, Purpose::launch, [&](const auto& call) { launcher.launch(call); });
  });
}
