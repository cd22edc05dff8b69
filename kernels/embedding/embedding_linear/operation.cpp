// A lookup followed by a linear layer. docs/embeddings.md has the contract.
#include <cmath>

#include "core/parallel.hpp"
#include "kernels/embedding/embedding_linear/args.h"
#include "kernels/embedding/lookup/lookup_operation.hpp"
#include "kernels/embedding/reference/reference.hpp"

namespace sparsesmith {
namespace {

/// Whole numbers up to this are exact in every type.
constexpr std::int64_t exact_up_to = 256;

/// Calls `emit(i, sums)` with the sum over k of `left(i, k)` times the row `right(k)`, for each i.
template <class Left, class Right, class Emit>
void multiply(std::int64_t rows, std::int64_t inner, std::int64_t columns, Left left, Right right,
              Emit emit) {
  constexpr std::int64_t together = 4;
  parallel_for(ceil_div(rows, together), usable_cores(), [&](std::int64_t task) {
    const std::int64_t first = task * together, count = std::min(together, rows - first);
    std::vector<ExactRow> sums(static_cast<std::size_t>(count), ExactRow(columns));
    for (std::int64_t k = 0; k < inner; ++k) {
      for (std::int64_t i = 0; i < count; ++i) sums.data()[i].add(right(k), left(first + i, k));
    }
    for (std::int64_t i = 0; i < count; ++i) emit(first + i, sums.data()[i]);
  });
}

/// The routes round different things between their steps: the gradient of each looked-up row, or the sum of
/// one table row's output gradients. Where that rounding is coarser than float32's, the inputs are small
/// multiples of a power of two. The first is then exact, and so is nearly all of the second, and the check
/// stays as tight as elsewhere.
class LinearExample {
 public:
  LinearExample(const LookupProblem& problem, const IndexRows& indices, std::uint64_t seed)
      : problem_(problem),
        outputs_(problem.outputs),
        coarse_(problem.dtype != DataType::float32 || problem.tf32),
        table_(problem, indices, seed, coarse_ ? 1.0 / exact_up_to : 0),
        dense_(ARGS_FIELD(EmbeddingLinearArgs, dense_weight), outputs_, problem.width),
        bias_(ARGS_FIELD(LookupArgs, bias), 1, outputs_),
        grad_out_(ARGS_FIELD(LookupArgs, grad_out), indices.rows(), outputs_),
        example_(table_.begin_example()) {
    dense_.strided = grad_out_.strided = true;
    fill_as(problem.dtype, dense_, seed, 1.0 / 16, coarse_ ? 1.0 / 16 : 0);
    fill_as(problem.dtype, bias_, seed, problem.bias ? 1 : 0);
    fill_as(problem.dtype, grad_out_, seed, 1, coarse_ ? 1 : 0);
    for (std::int64_t o = 0; coarse_ && o < outputs_; ++o) {
      for (std::int64_t d = 0; d < problem.width; ++d) {
        if ((o + d) % ceil_div(outputs_, exact_up_to) != 0) dense_.row(o)[d] = 0;
      }
    }
    example_.inputs.tensors = {table_.weight(), dense_, grad_out_};
    if (problem.bias) example_.inputs.tensors.push_back(bias_);
    add_forward();
    add_backward();
  }

  const Example& example() const { return example_; }

 private:
  const float* distinct_row(std::int64_t place) const {
    return table_.weight().row(table_.distinct().data()[place]);
  }

  Expectation& add_output(const char* name, Direction direction, Field<Tensor> field, std::int64_t rows,
                          std::int64_t columns) {
    return example_.outputs.emplace_back(
        make_expectation(name, direction, field, rows, columns, field == ARGS_FIELD(LookupArgs, out)));
  }

  void add_forward() {
    const Expectation& out =
        add_output("out", Direction::forward, ARGS_FIELD(LookupArgs, out), grad_out_.rows, outputs_);
    const HostTensor transposed({}, problem_.width, outputs_);
    for (std::int64_t o = 0; o < outputs_; ++o) {
      for (std::int64_t d = 0; d < problem_.width; ++d) transposed.row(d)[o] = dense_.row(o)[d];
    }
    for (std::int64_t row = 0; row < grad_out_.rows; ++row)
      std::copy_n(bias_.row(0), outputs_, out.value.row(row));
    multiply(
        std::ssize(table_.distinct()), problem_.width, outputs_,
        [&](std::int64_t place, std::int64_t d) {
          return Exact{distinct_row(place)[d], std::abs(distinct_row(place)[d])};
        },
        [&](std::int64_t d) { return transposed.row(d); },
        [&](std::int64_t place, ExactRow& sums) {
          sums.add(bias_.row(0), {1, 1});
          for (const std::int64_t entry : table_.entries_of(place)) table_.expect(out, entry, sums);
        });
  }

  void add_backward() {
    const std::int64_t count = std::ssize(table_.distinct());
    std::vector<ExactRow> gathered(static_cast<std::size_t>(count), ExactRow(0));
    parallel_for(count, usable_cores(), [&](std::int64_t place) {
      gathered.data()[place] = table_.gathered_gradient(grad_out_, place);
    });
    const auto factor = [&](std::int64_t place, std::int64_t o) {
      Exact sum = gathered.data()[place][o];
      if (coarse_ && std::abs(sum.value) > exact_up_to)
        sum.magnitude += std::abs(sum.value) / exact_up_to / table_.relative();
      return sum;
    };
    table_.add_gradient(example_);
    multiply(
        count, outputs_, problem_.width, factor, [&](std::int64_t o) { return dense_.row(o); },
        [&](std::int64_t place, const ExactRow& sums) { table_.expect_gradient(place, sums); });
    const Expectation& grad_dense =
        add_output("grad_dense_weight", Direction::backward,
                   ARGS_FIELD(EmbeddingLinearArgs, grad_dense_weight), outputs_, problem_.width);
    multiply(
        outputs_, count, problem_.width, [&](std::int64_t o, std::int64_t place) { return factor(place, o); },
        [&](std::int64_t place) { return distinct_row(place); },
        [&](std::int64_t o, const ExactRow& sums) { table_.expect(grad_dense, o, sums); });
    if (!problem_.bias) return;
    ExactRow sums(outputs_);
    for (std::int64_t row = 0; row < grad_out_.rows; ++row) sums.add(grad_out_.row(row), {1, 1});
    table_.expect(
        add_output("grad_dense_bias", Direction::backward, ARGS_FIELD(LookupArgs, grad_bias), 1, outputs_), 0,
        sums);
  }

  const LookupProblem& problem_;
  std::int64_t outputs_;
  bool coarse_;
  LookupReference table_;
  HostTensor dense_, bias_, grad_out_;
  Example example_;
};

class EmbeddingLinear final : public LookupOperation {
 public:
  EmbeddingLinear()
      : LookupOperation("embedding-linear",
                        ARGS_TYPE(EmbeddingLinearArgs, "kernels/embedding/embedding_linear/args.h"),
                        {.linear_layer = true}) {}

  ContractCases contract_cases() const override {
    return {.small = {{"embedding_linear", "inputs=40 width=20 max_active=1 outputs=12 index=int32", 90, 4}},
            .large = {
                {"linear_bfloat16", "inputs=700 width=136 max_active=1 outputs=264 dtype=bfloat16", 2100},
                {"linear_float16_odd", "inputs=50 width=15 max_active=1 outputs=9 dtype=float16 index=int32",
                 200},
                {"linear_tf32_sparse",
                 "inputs=5000 width=64 max_active=1 outputs=128 gradient=sparse tf32=1 index=int32", 1000},
                {"linear_frozen_table",
                 "inputs=90 width=33 max_active=1 outputs=7 gradient=none bias=0 index=int32", 130, 1},
                {"linear_all_negative", "inputs=9 width=8 max_active=1 outputs=4 index=int32", 5, 0, true}}};
  }

  Example example(const LookupProblem& problem, const IndexRows& indices,
                  ExampleOptions options) const override {
    return LinearExample(problem, indices, options.seed).example();
  }
};

}  // namespace

DEFINE_OPERATION(EmbeddingLinear, embedding_linear)

}  // namespace sparsesmith
