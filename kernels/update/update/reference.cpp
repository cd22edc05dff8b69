// The update's example: its tensors, and the scalars of its float64 reference.
#include "kernels/common/reference.hpp"

#include <cmath>

#include "kernels/update/update/exact.h"
#include "kernels/update/update/problem.hpp"
#include "kernels/update/update/struct_tensors.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/update/update/exact.h";
constexpr double tolerance = 4e-6;

constexpr UpdateGroup groups[] = {
    {0.01, 0.9, 0.999, 1e-7, 0.1, 1, 0, 0.5, 5, 0, 0, 0},
    {0.2, 0.8, 0.95, 1e-3, 0, 0.5, 1, 0.25, 3, 1, -0.75, 0.875},
};

/// One tensor of the example, as it is before the step.
struct Before {
  Before(int position, std::int64_t size, int group_number, std::int64_t steps, ExampleOptions options)
      : index(position), count(size), group(group_number), step(steps) {
    Workshop& workshop = options.workshop;
    for (const HostTensor* tensor : {&weight, &gradient, &moment, &other, &variance, &slow})
      fill_uniform(*tensor, options.seed, 1, 0, workshop);
    Random random(options.seed, static_cast<std::uint64_t>(index));
    // As in a table's gradient, about half of the rows are zeros. Their width is no multiple of a run.
    for (std::int64_t row = 0; row < flags.columns; ++row)
      flags.row<char>(0)[row] = row == 0 || random.below(2) == 0 ? 1 : 0;
    const HostTensor sums({}, ceil_div(count, ShapingArgs::span), 2, sizeof(double));
    const ShapingArgs args{{},
                           workshop.read<char>(flags),
                           workshop.write(gradient),
                           workshop.write(variance),
                           workshop.write<double>(sums),
                           count};
    workshop.run(ARGS_TYPE(ShapingArgs, header), args, sums.rows);
    workshop.fetch(sums);
    for (std::int64_t i = 0; i < sums.rows; ++i) {
      squares += sums.row<double>(i)[0];
      variance_sum += sums.row<double>(i)[1];
    }
  }

  template <class T>
  Field<T> field(Field<T> member) const {
    return {offsetof(UpdateArgs, tensors) + index * sizeof(UpdatedTensor) + member.offset, member.name};
  }

  double correction(double beta, std::int64_t power) const {
    return groups[group].without_bias_correction != 0 ? 1 : 1 - std::pow(beta, power);
  }

  int index;
  std::int64_t count;
  int group;
  std::int64_t step;
  HostTensor weight{field(ARGS_FIELD(UpdatedTensor, weight)), 1, count},
      gradient{field(ARGS_FIELD(UpdatedTensor, gradient)), 1, count},
      moment{field(ARGS_FIELD(UpdatedTensor, moment)), 1, count},
      other{field(ARGS_FIELD(UpdatedTensor, other_moment)), 1, count},
      variance{field(ARGS_FIELD(UpdatedTensor, variance)), 1, count},
      slow{field(ARGS_FIELD(UpdatedTensor, slow_weight)), 1, count},
      flags{field(ARGS_FIELD(UpdatedTensor, touched_rows)), 1, ceil_div(count, ShapingArgs::row_elements), 1};
  double variance_sum = 0, squares = 0;
};

/// The first tensor takes nearly all the pieces, at a step with no lookahead merge. Small ones follow it, at
/// odd and even steps with and without a merge.
std::vector<Before> make_tensors(std::int64_t pieces, ExampleOptions options) {
  struct Small {
    std::int64_t count;
    int group;
    std::int64_t step;
  };
  constexpr Small smalls[] = {{1, 0, 0}, {piece_elements, 1, 1}, {37, 0, 14}, {piece_elements - 1, 1, 3}};
  const auto small_count =
      static_cast<std::size_t>(std::clamp<std::int64_t>(pieces - 1, 0, std::ssize(smalls)));
  std::vector<Before> tensors;
  if (pieces > 0) tensors.emplace_back(0, (pieces - small_count) * piece_elements - 5, 0, 100, options);
  for (const Small& small : std::span(smalls).first(small_count))
    tensors.emplace_back(static_cast<int>(tensors.size()), small.count, small.group, small.step, options);
  return tensors;
}

class Reference {
 public:
  Reference(const UpdateProblem& problem, std::int64_t pieces, ExampleOptions options)
      : problem_(problem), workshop_(options.workshop), tensors_(make_tensors(pieces, options)) {
    double squares = 0, kept = 0, added = 0, count = 0;
    for (const Before& t : tensors_) {
      const double beta2 = groups[t.group].beta2;
      squares += t.squares;
      if (!problem.stable_decay) continue;
      kept += beta2 * t.variance_sum / t.correction(beta2, t.step + 1);
      added += (1 - beta2) * t.squares / t.correction(beta2, t.step + 1);
      count += static_cast<double>(t.count);
    }
    // A step that does clip also rewrites the gradients, which few steps of a real run do.
    const double norm = std::sqrt(squares), limit = norm * (options.awkward ? 0.25 : 2);
    if (problem.clip) clip_ = std::min(1.0, limit / (norm + 1e-6));
    if (problem.stable_decay) mean_root_ = std::sqrt((kept + clip_ * clip_ * added) / count);
    const UpdateTotals totals{static_cast<float>(norm), static_cast<float>(squares), static_cast<float>(kept),
                              static_cast<float>(added), static_cast<float>(count)};
    Inputs& inputs = example_.inputs;
    inputs.tensors = {holding(ARGS_FIELD(UpdateArgs, groups), groups, sizeof(double)),
                      holding(ARGS_FIELD(UpdateArgs, max_grad_norm), limit, sizeof(double))};
    if (problem.measures()) {
      example_.outputs.push_back(struct_output("totals", ARGS_FIELD(UpdateArgs, totals),
                                               UpdateTotals{1, 2, 3, 4, 5}, totals, 0, tolerance));
    } else {
      inputs.tensors.push_back(holding(ARGS_FIELD(UpdateArgs, totals), totals));
    }
    inputs.set(ARGS_FIELD(UpdateArgs, tensor_count), static_cast<int>(tensors_.size()));
    int first_piece = 0;
    for (const Before& t : tensors_) {
      inputs.set(t.field(ARGS_FIELD(UpdatedTensor, count)), t.count);
      inputs.set(t.field(ARGS_FIELD(UpdatedTensor, group)), t.group);
      inputs.set(t.field(ARGS_FIELD(UpdatedTensor, first_piece)), first_piece);
      first_piece += static_cast<int>(ceil_div(t.count, piece_elements));
      if (problem.touched_rows && t.index < 2) {
        inputs.tensors.push_back(t.flags);
        inputs.set(t.field(ARGS_FIELD(UpdatedTensor, row_elements)), ShapingArgs::row_elements);
      }
      add_progress(t);
      add_step(t);
    }
  }

  const Example& example() const { return example_; }

 private:
  void add_progress(const Before& t) {
    const double beta2 = groups[t.group].beta2;
    const auto squares = static_cast<float>(t.squares);
    const UpdateProgress before{t.step, static_cast<float>(t.variance_sum),
                                problem_.measures() ? 0 : squares};
    UpdateProgress after{t.step + (problem_.applies() ? 1 : 0), before.variance_sum, squares};
    if (problem_.applies() && problem_.stable_decay)
      after.variance_sum =
          static_cast<float>(beta2 * t.variance_sum + (1 - beta2) * clip_ * clip_ * t.squares);
    example_.outputs.push_back(
        struct_output("progress", t.field(ARGS_FIELD(UpdatedTensor, progress)), before, after, 2, tolerance));
  }

  /// Makes the tensor an output if the step writes it, and an input if the step only reads it.
  Expected add(const HostTensor& tensor, bool is_read, bool is_written) {
    if (is_read && !is_written) example_.inputs.tensors.push_back(tensor);
    if (!is_written) return {};
    return expected_in_place(workshop_, example_, tensor, tolerance);
  }

  void add_step(const Before& t) {
    const auto gradient_out = add(t.gradient, true, problem_.applies() && clip_ != 1);
    if (!problem_.applies()) return;
    const UpdateGroup& s = groups[t.group];
    const std::int64_t step = t.step + 1;
    const bool is_sgd = problem_.rule == UpdateRule::sgd, is_ranger = problem_.rule == UpdateRule::ranger,
               has_moment = !is_sgd || t.index != 2, swaps = is_ranger && step % 2 == 0,
               merges = problem_.lookahead &&
                        std::fmod(static_cast<double>(step) + s.lookahead_phase, s.lookahead_period) == 0;
    const HostTensor &moment = swaps ? t.other : t.moment, &other = swaps ? t.moment : t.other;
    const auto weight_out = add(t.weight, true, true), moment_out = add(moment, has_moment, has_moment),
               variance_out = add(t.variance, !is_sgd, !is_sgd),
               slow_out = add(t.slow, problem_.lookahead, merges);
    // A timing takes several steps, and so also writes the other moment. As an output, it is restored.
    const auto other_out = add(other, is_ranger, is_ranger);
    const double k = is_ranger ? s.pnm_momentum : 0, beta = is_ranger ? s.beta1 * s.beta1 : s.beta1,
                 rate =
                     s.lr / t.correction(s.beta1, is_ranger ? step + step % 2 : step) / std::hypot(1 + k, k),
                 variance_correction = t.correction(s.beta2, step),
                 decay = s.lr * s.weight_decay / (problem_.stable_decay ? std::max(s.eps, mean_root_) : 1);

    const ExactStepArgs args{{},
                             workshop_.read(t.weight),
                             workshop_.read(t.gradient),
                             workshop_.read(moment),
                             workshop_.read(other),
                             workshop_.read(t.variance),
                             workshop_.read(t.slow),
                             weight_out,
                             gradient_out,
                             moment_out,
                             other_out,
                             variance_out,
                             slow_out,
                             s,
                             clip_,
                             k,
                             beta,
                             rate,
                             variance_correction,
                             decay,
                             is_sgd,
                             has_moment,
                             merges};
    workshop_.run(ARGS_TYPE(ExactStepArgs, header), args, t.count);
  }

  UpdateProblem problem_;
  Workshop& workshop_;
  std::vector<Before> tensors_;
  double clip_ = 1, mean_root_ = 1;
  Example example_;
};

}  // namespace

Example update_example(const UpdateProblem& problem, std::int64_t pieces, ExampleOptions options) {
  return Reference(problem, pieces, options).example();
}

}  // namespace sparsesmith
