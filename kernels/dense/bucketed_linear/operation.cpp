// out[r] = act(weight[buckets[r]] * input[r] + bias[buckets[r]]): each row takes one of several dense layers.
#include "core/error.hpp"
#include "kernels/dense/bucketed_linear/args.h"
#include "kernels/dense/bucketed_linear/problem.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t most_features = 1 << 20, most_weights = 1 << 30;

std::vector<Option> bucketed_options() {
  return {dtype_option(),
          index_option(&BucketedProblem::index_type, IndexType::int64),
          Option::count("in_features", &BucketedProblem::in_features, 1, most_features)
              .with_help("Inputs of each of bucketed-linear's layers"),
          Option::count("out_features", &BucketedProblem::out_features, 1, most_features)
              .with_help("Outputs of each of bucketed-linear's layers"),
          buckets_option().implying_operation(),
          activation_option(&BucketedProblem::activation).keyed(Option::InKey::unless_default),
          alignment_option()};
}

class BucketedLinear final : public OperationOf<BucketedProblem> {
 public:
  BucketedLinear()
      : OperationOf({.name = "bucketed-linear",
                     .options = bucketed_options(),
                     .args = ARGS_TYPE(BucketedArgs, "kernels/dense/bucketed_linear/args.h"),
                     .batch_is_public = true}) {}

  void normalise(BucketedProblem& problem) const override {
    const std::int64_t weights = problem.buckets * problem.out_features * problem.in_features;
    require(weights <= most_weights, "the weight has {} elements; the limit is {}", weights, most_weights);
    for (const std::int64_t columns : {problem.in_features, problem.out_features})
      problem.align_to(static_cast<std::uintptr_t>(columns * problem.element_bytes()));
  }

  bool has_backward(const BucketedProblem&) const override { return true; }

  Extent saved_bytes(const Problem& problem) const override {
    const auto layer = problem.as<BucketedProblem>();
    return {0, layer.activation == Activation::none ? 0 : 4 * layer.out_features};
  }

  Example example(const BucketedProblem& problem, const IndexRows& batch,
                  ExampleOptions options) const override {
    return bucketed_example(problem, batch.rows(), options);
  }

  /// Backward reads the input and writes its gradient. Arithmetic bounds a layer with many outputs.
  BytesMoved bytes_moved(const BucketedProblem& problem, const BatchFacts& batch,
                         std::string_view) const override {
    const auto in = static_cast<double>(problem.in_features), out = static_cast<double>(problem.out_features);
    const double passes = problem.direction == Direction::forward ? 1 : 2,
                 bytes = problem.element_bytes() * (batch.items * (passes * in + out) +
                                                    passes * static_cast<double>(problem.buckets) * in * out);
    return {bytes, bytes, std::min(in, out) <= 32 ? bytes : 0};
  }

  ContractCases contract_cases() const override {
    return {
        .small = {{"bucketed_even",
                   "in_features=72 out_features=16 buckets=3 activation=squared-clipped-relu", 150, 4},
                  {"bucketed_bfloat16", "in_features=40 out_features=24 buckets=2 dtype=bfloat16", 90, 8},
                  {"bucketed_odd", "in_features=37 out_features=1 buckets=5 index=int32 dtype=bfloat16", 70,
                   1}},
        .large = {{"bucketed_first_layer", "in_features=1024 out_features=32 buckets=8", 5000},
                  {"bucketed_wide", "in_features=132 out_features=200 buckets=2 dtype=float16", 700},
                  {"bucketed_narrow_first_layer", "in_features=1024 out_features=32 buckets=8 dtype=bfloat16",
                   5000},
                  {"bucketed_wide_aligned", "in_features=136 out_features=200 buckets=3 dtype=float16", 700},
                  {"bucketed_activated",
                   "in_features=64 out_features=8 buckets=4 dtype=bfloat16 activation=clipped-relu", 300},
                  {"bucketed_odd_relu", "in_features=31 out_features=7 buckets=4 activation=relu", 300},
                  {"bucketed_many", "in_features=9 out_features=31 buckets=300", 1100, 3},
                  {"bucketed_one_row", "in_features=1 out_features=1 buckets=1", 1}}};
  }

  const void* batch_in(const Args& args) const override { return args_as<BucketedArgs>(args).buckets.data; }

  std::optional<std::string> explain(const Fault& fault) const override {
    return bucket_groups_operation().explain(fault);
  }
};

}  // namespace

DEFINE_OPERATION(BucketedLinear, bucketed_linear)

}  // namespace sparsesmith
