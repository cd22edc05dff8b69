#include "kernels/nnue/double_transformer/operation.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/parallel.hpp"
#include "kernels/nnue/double_transformer/exact_args.h"
#include "kernels/nnue/double_transformer/head_reference.hpp"
#include "kernels/nnue/layer/reference.hpp"

namespace sparsesmith {
namespace {

class TransformerReference {
 public:
  TransformerReference(const LayerProblem& problem, const IndexRows& indices, ExampleOptions options)
      : workshop_(options.workshop),
        positions_(indices.rows() / 2),
        half_(problem.l1() / 2),
        psqt_(problem.psqt),
        steps_(options.awkward || problem.rounding != Rounding::none ? 128 : 0),
        scale_(steps_ == 0 ? 1 : 0.75F),
        table_(problem, indices, options, true),
        pair_{problem.joined,
              problem.joined ? table_.activation()
                             : exact_activation(Activation::clipped_relu, table_.max_activation()),
              steps_, offset, scale_},
        us_(ARGS_FIELD(DoubleTransformerArgs, us), positions_, 1),
        them_(ARGS_FIELD(DoubleTransformerArgs, them), positions_, 1),
        buckets_(ARGS_FIELD(DoubleTransformerArgs, psqt_indices), positions_, 1, sizeof(std::int64_t)),
        grad_l0_(ARGS_FIELD(LayerArgs, grad_out), positions_, (problem.joined ? 4 : 2) * half_),
        grad_psqt_{{ARGS_FIELD(DoubleTransformerArgs, grad_white_psqt), positions_, 1},
                   {ARGS_FIELD(DoubleTransformerArgs, grad_black_psqt), positions_, 1}},
        l0_(make_expectation("l0", Direction::forward, ARGS_FIELD(LayerArgs, out), positions_,
                             grad_l0_.columns, true)),
        psqt_out_{make_expectation("white_psqt", Direction::forward,
                                   ARGS_FIELD(DoubleTransformerArgs, white_psqt), positions_, 1, false),
                  make_expectation("black_psqt", Direction::forward,
                                   ARGS_FIELD(DoubleTransformerArgs, black_psqt), positions_, 1, false)} {
    Random random(options.seed);
    for (std::int64_t p = 0; p < positions_; ++p) {
      // A side to move, as in training. Kernels have a slower way for a general mix.
      const bool mixed = options.awkward && p % 4 == 3;
      const auto side = static_cast<float>(random.below(2));
      *us_.row(p) = mixed ? 0.75F - side : side;
      *them_.row(p) = mixed ? 0.5F : 1 - side;
      if (psqt_ == 0) continue;
      *buckets_.row<std::int64_t>(p) =
          static_cast<std::int64_t>(random.below(static_cast<std::size_t>(psqt_)));
    }
    grad_l0_.strided = true;
    for (HostTensor& gradient : grad_psqt_) table_.fill_typed(gradient, 1);
    if (problem.head > 0) {
      head_.emplace(problem, options, grad_l0_);
    } else {
      table_.fill_typed(grad_l0_, 1);
    }
  }

  Example build() const {
    Example example;
    if (workshop_.is_on_device()) {
      work_on_device();
    } else {
      work_on_host();
    }
    example.inputs.tensors = {us_, them_};
    if (head_) {
      head_->add_to(example, l0_.value);
    } else {
      example.inputs.tensors.push_back(grad_l0_);
      example.outputs.push_back(l0_);
    }
    if (psqt_ > 0) add_psqt(example);
    example.inputs.set(ARGS_FIELD(DoubleTransformerArgs, l0_steps), steps_);
    example.inputs.set(ARGS_FIELD(DoubleTransformerArgs, l0_offset), offset);
    example.inputs.set(ARGS_FIELD(DoubleTransformerArgs, l0_unit), steps_ == 0 ? scale_ : scale_ / steps_);
    example.inputs.set(ARGS_FIELD(DoubleTransformerArgs, l0_scale), scale_);
    example.inputs.set(ARGS_FIELD(DoubleTransformerArgs, lowest_open), std::numeric_limits<float>::min());
    example.inputs.set(ARGS_FIELD(DoubleTransformerArgs, highest_open),
                       std::nextafter(table_.max_activation(), 0.0F));
    table_.add_to(example);
    return example;
  }

 private:
  static constexpr std::int64_t pairs = TableReference::block / 2;
  static constexpr float offset = 0.25F;

  void add_psqt(Example& example) const {
    example.inputs.tensors.insert(example.inputs.tensors.end(), {buckets_, grad_psqt_[0], grad_psqt_[1]});
    example.outputs.insert(example.outputs.end(), {psqt_out_[0], psqt_out_[1]});
    example.inputs.bad_inputs.insert(
        example.inputs.bad_inputs.end(),
        {{buckets_.field, positions_ - 1, 8, psqt_}, {buckets_.field, 0, 8, -1}});
  }

  void work_on_device() const {
    const ExactTableArgs table = table_.begin_on_device();
    const ExactTransformerArgs args{table,
                                    workshop_.read(us_),
                                    workshop_.read(them_),
                                    workshop_.read(grad_l0_),
                                    {workshop_.read(grad_psqt_[0]), workshop_.read(grad_psqt_[1])},
                                    workshop_.read<long long>(buckets_),
                                    table_.expected(l0_),
                                    {table_.expected(psqt_out_[0]), table_.expected(psqt_out_[1])},
                                    half_,
                                    pair_};
    workshop_.run_on_device(ARGS_TYPE(ExactTransformerArgs, "kernels/nnue/double_transformer/exact.cuh"),
                            args, positions_ * (half_ + 1));
    table_.finish_on_device(table);
  }

  void work_on_host() const {
    const std::int64_t pair_tasks = ceil_div(half_, pairs);
    parallel_for(pair_tasks + ceil_div(psqt_, TableReference::block), usable_cores(), [&](std::int64_t task) {
      if (task < pair_tasks) {
        work_on_pairs(task * pairs);
      } else {
        work_on_psqt((task - pair_tasks) * TableReference::block);
      }
    });
  }

  void work_on_pairs(std::int64_t first) const {
    std::vector<std::int64_t> columns;
    for (std::int64_t j = first; j < std::min(half_, first + pairs); ++j)
      columns.insert(columns.end(), {j, half_ + j});
    TableReference::Columns part(table_, columns);
    for (std::int64_t p = 0; p < positions_; ++p) {
      const TableReference::Block sums[2] = {part.sum(2 * p), part.sum(2 * p + 1)};
      TableReference::Block gradients[2] = {};
      for (std::size_t c = 0; c < columns.size(); c += 2) {
        Exact own[2][2];
        pair_.work_out({{sums[0][c].value, sums[0][c + 1].value}, {sums[1][c].value, sums[1][c + 1].value}},
                       *us_.row(p), *them_.row(p), columns[c], half_, grad_l0_.row(p), own,
                       [&](std::int64_t column, Exact out) { table_.expect(l0_, p, column, out); });
        for (int view = 0; view < 2; ++view) std::ranges::copy(own[view], &gradients[view][c]);
      }
      for (int side = 0; side < 2; ++side) part.scatter(2 * p + side, gradients[side]);
    }
    part.finish();
  }

  void work_on_psqt(std::int64_t first) const {
    std::vector<std::int64_t> columns(
        static_cast<std::size_t>(std::min<std::int64_t>(TableReference::block, psqt_ - first)));
    std::iota(columns.begin(), columns.end(), 2 * half_ + first);
    TableReference::Columns part(table_, columns);
    for (std::int64_t row = 0; row < 2 * positions_; ++row) {
      const auto c = static_cast<std::size_t>(*buckets_.row<std::int64_t>(row / 2) - first);
      if (c >= columns.size()) continue;
      table_.expect(psqt_out_[row % 2], row / 2, 0, part.sum(row)[c]);
      const double term = *grad_psqt_[row % 2].row(row / 2);
      TableReference::Block gradient{};
      gradient[c] = {term, std::abs(term)};
      part.scatter(row, gradient);
    }
    part.finish();
  }

  Workshop& workshop_;
  std::int64_t positions_, half_, psqt_;
  float steps_, scale_;  ///< A trainer that rounds its weights also rounds l0.
  TableReference table_;
  ExactPair pair_;
  std::optional<HeadReference> head_;
  HostTensor us_, them_, buckets_, grad_l0_, grad_psqt_[2];
  Expectation l0_, psqt_out_[2];
};

}  // namespace

Example DoubleTransformer::example(const LayerProblem& problem, const IndexRows& indices,
                                   ExampleOptions options) const {
  return TransformerReference(problem, indices, options).build();
}

}  // namespace sparsesmith
