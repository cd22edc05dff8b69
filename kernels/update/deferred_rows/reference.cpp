// The example of deferred rows: up to three tables, their histories, and the rows that a launch must take.
#include "kernels/common/reference.hpp"

#include "kernels/update/deferred_rows/exact.h"
#include "kernels/update/deferred_rows/problem.hpp"
#include "kernels/update/update/scalars.h"
#include "kernels/update/update/struct_tensors.hpp"

namespace sparsesmith {
namespace {

constexpr const char* exact_header = "kernels/update/deferred_rows/exact.h";
constexpr double step_tolerance = 2e-6;
constexpr UpdateGroup example_group{0.01, 0.9, 0.999, 1e-7, 0.1, 1, 0, 0.5, 5, 0, -0.75, 0.875};
constexpr int example_slots = 35;

class DeferredReference {
 public:
  DeferredReference(const DeferredProblem& problem, std::int64_t rows, ExampleOptions options)
      : problem_(problem),
        options_(options),
        random_(options.seed),
        is_named_(static_cast<std::size_t>(rows)) {
    // The second table has no flags, and the third is not deferred. Both are small, as they would mislead a
    // timing.
    const std::int64_t small = std::min<std::int64_t>(rows / 4, 19);
    const std::int64_t counts[] = {rows - 2 * small, small, small};
    Inputs& inputs = example_.inputs;
    inputs.tensors = {holding(ARGS_FIELD(DeferredArgs, groups), example_group, sizeof(double))};
    inputs.set(ARGS_FIELD(DeferredArgs, task), is_step() ? deferred::take_step : deferred::catch_up_batch);
    inputs.set(ARGS_FIELD(DeferredArgs, rule), static_cast<int>(problem.rule));
    inputs.set(ARGS_FIELD(DeferredArgs, table_count), rows == 0 ? 0 : small == 0 ? 1 : 3);
    if (!is_step()) add_indices(rows);
    for (std::int64_t first_row = 0; const std::int64_t count : counts) {
      inputs.set(field(ARGS_FIELD(DeferredTable, first_row)), static_cast<int>(first_row));
      if (count > 0 && table_ < 2) add_table(first_row, count);
      first_row += count;
      ++table_;
    }
  }

  const Example& example() const { return example_; }

 private:
  bool is_step() const { return !options_.awkward; }
  /// A catch-up finds the first table's last step postponed.
  bool has_gradient() const { return is_step() || table_ == 0; }

  /// Gives a field of the table that is being made, or of its UpdatedTensor, which comes first in it.
  template <class T>
  Field<T> field(Field<T> member) const {
    return {offsetof(DeferredArgs, tables) + table_ * sizeof(DeferredTable) + member.offset, member.name};
  }

  /// Some indices are out of range, and some stand after the end of their row.
  void add_indices(std::int64_t rows) {
    const std::int64_t positions = rows / 64 + 1;
    for (const Field<Tensor> view : {ARGS_FIELD(DeferredArgs, white), ARGS_FIELD(DeferredArgs, black)}) {
      const HostTensor& indices = example_.inputs.tensors.emplace_back(view, positions, example_slots);
      for (std::int64_t position = 0; position < positions; ++position) {
        const auto length = static_cast<int>(position == 0 ? example_slots : random_.below(example_slots));
        for (int slot = 0; slot < example_slots; ++slot) {
          const std::size_t index = random_.below(is_named_.size() + 2);
          indices.row<int>(position)[slot] = slot == length ? -1 : static_cast<int>(index);
          if (slot < length && index < is_named_.size()) is_named_[index] = true;
        }
      }
    }
    example_.inputs.set(ARGS_FIELD(DeferredArgs, positions), static_cast<int>(positions));
    example_.inputs.set(ARGS_FIELD(DeferredArgs, max_active), example_slots);
    example_.inputs.set(ARGS_FIELD(DeferredArgs, index_bytes), sizeof(int));
  }

  void expect_exactly(const HostTensor& before, const HostTensor& after) {
    example_.outputs.push_back(Expectation::exactly(after.field.name, Direction::forward, after));
    example_.outputs.back().initial = before;
  }

  /// Gives the history after the launch. The update's own example checks how coefficients are worked out.
  auto add_history(unsigned clock) {
    using History = std::array<rule::Coefficients, history_steps>;
    UpdateGroup group = example_group;
    UpdateProgress progress{static_cast<long long>(table_) * 3 + 37, 0, 0};
    UpdateArgs settings{};
    settings.groups.data = &group;
    settings.tensors[0].progress.data = &progress;
    const auto next = [&] {
      return advanced(settings, settings.tensors[0], {},
                      {static_cast<int>(problem_.rule), false, false, true});
    };
    History before{};
    for (unsigned step = clock + 1 - history_steps; step != clock + 1; ++step)
      before[step % history_steps] = next();
    History after = before;
    const UpdateProgress earlier = progress;
    if (is_step()) after[(clock + 1) % history_steps] = next();
    example_.outputs.push_back(
        struct_output("steps", field(ARGS_FIELD(DeferredTable, steps)), before, after, 0, step_tolerance));
    example_.outputs.push_back(
        struct_output("progress", field(ARGS_FIELD(UpdatedTensor, progress)), earlier, progress, 4, 0));
    return after;
  }

  Expected add_state(const HostTensor& tensor, bool is_used) {
    return is_used ? expected_in_place(options_.workshop, example_, tensor, step_tolerance) : Expected{};
  }

  void add_table(std::int64_t first_row, std::int64_t rows) {
    // The second table's clock wraps round during its history.
    const unsigned clock = table_ == 0 ? 1000 : 5, now = clock + (is_step() ? 1 : 0),
                   closed = now - (has_gradient() ? 1 : 0);
    const auto words = [&](Field<Tensor> member) { return HostTensor(field(member), 1, rows); };
    const HostTensor flags(field(ARGS_FIELD(UpdatedTensor, touched_rows)), 1, rows, 1), steps({}, 1, rows),
        done = words(ARGS_FIELD(DeferredTable, done)), done_after = words(ARGS_FIELD(DeferredTable, done)),
        wanted = words(ARGS_FIELD(DeferredTable, wanted)),
        wanted_after = words(ARGS_FIELD(DeferredTable, wanted));
    unsigned visits = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      // As in training, nearly all of the rows that have a gradient are up to date.
      const bool is_touched = random_.below(2) == 0, is_current = is_touched && random_.below(16) != 0;
      const unsigned most_lag = (closed + static_cast<unsigned>(row)) % history_steps;
      const unsigned lag = is_current ? 0 : static_cast<unsigned>(random_.below(most_lag + 1));
      const bool is_wanted = closed - lag != now && is_named_[static_cast<std::size_t>(first_row + row)];
      const bool is_taken = is_wanted || (has_gradient() && (is_touched || most_lag == history_steps - 1));
      flags.row<char>(0)[row] = is_touched ? 1 : 0;
      done.row<unsigned>(0)[row] = closed - lag;
      done_after.row<unsigned>(0)[row] = is_taken ? now : closed - lag;
      wanted_after.row<unsigned>(0)[row] = is_wanted ? now : 0;
      steps.row<unsigned>(0)[row] = is_taken ? now - (closed - lag) : 0;
      visits += is_taken ? 1 : 0;
    }
    const Field<Tensor> header = field(ARGS_FIELD(DeferredTable, header));
    expect_exactly(holding(header, HistoryHeader{clock, 7, clock - closed}),
                   holding(header, HistoryHeader{now, 7 + visits, 0}));
    expect_exactly(done, done_after);
    expect_exactly(wanted, wanted_after);
    if (table_ == 0) example_.inputs.tensors.push_back(flags);
    add_elements(flags, steps, add_history(clock), now);
  }

  void add_elements(const HostTensor& flags, const HostTensor& steps,
                    std::span<const rule::Coefficients> history, unsigned now) {
    Workshop& workshop = options_.workshop;
    const auto noise = [&](Field<Tensor> member) {
      HostTensor tensor(field(member), 1, flags.columns * problem_.width);
      fill_as(DataType::float32, tensor, options_.seed, 1, 0, workshop);
      return tensor;
    };
    const HostTensor weight = noise(ARGS_FIELD(UpdatedTensor, weight)),
                     gradient = noise(ARGS_FIELD(UpdatedTensor, gradient)),
                     moment = noise(ARGS_FIELD(UpdatedTensor, moment)),
                     other = noise(ARGS_FIELD(UpdatedTensor, other_moment)),
                     variance = noise(ARGS_FIELD(UpdatedTensor, variance)),
                     slow = noise(ARGS_FIELD(UpdatedTensor, slow_weight));
    workshop.run(ARGS_TYPE(ShapeRowsArgs, exact_header),
                 ShapeRowsArgs{{},
                               workshop.read<char>(flags),
                               workshop.write(gradient),
                               workshop.write(variance),
                               problem_.width},
                 weight.columns);
    example_.inputs.tensors.push_back(gradient);
    const bool is_sgd = problem_.rule == UpdateRule::sgd;
    const ExactReplayArgs args{
        {},
        workshop.read(weight),
        workshop.read(gradient),
        {workshop.read(moment), workshop.read(other)},
        workshop.read(variance),
        workshop.read(slow),
        add_state(weight, true),
        {add_state(moment, true), add_state(other, problem_.rule == UpdateRule::ranger)},
        add_state(variance, !is_sgd),
        add_state(slow, true),
        workshop.read(history),
        workshop.read<unsigned>(steps),
        problem_.width,
        now,
        is_sgd,
        has_gradient()};
    workshop.run(ARGS_TYPE(ExactReplayArgs, exact_header), args, weight.columns);
  }

  DeferredProblem problem_;
  ExampleOptions options_;
  Random random_;
  std::vector<bool> is_named_;
  std::size_t table_ = 0;
  Example example_;
};

}  // namespace

Example deferred_example(const DeferredProblem& problem, std::int64_t rows, ExampleOptions options) {
  return DeferredReference(problem, rows, options).example();
}

}  // namespace sparsesmith
