// The bucketed layer in float64.
#include "kernels/common/reference.hpp"

#include <cmath>

#include "core/parallel.hpp"
#include "kernels/dense/bucketed_linear/args.h"
#include "kernels/dense/bucketed_linear/problem.hpp"

namespace sparsesmith {
namespace {

void add_term(Exact& sum, double term) {
  sum.value += term;
  sum.magnitude += std::abs(term);
}

}  // namespace

Example bucketed_example(const BucketedProblem& problem, std::int64_t rows, ExampleOptions options) {
  const std::int64_t in = problem.in_features, out = problem.out_features, units = problem.buckets * out;
  HostTensor input(ARGS_FIELD(BucketedArgs, input), rows, in),
      weight(ARGS_FIELD(BucketedArgs, weight), units, in), bias(ARGS_FIELD(BucketedArgs, bias), 1, units),
      upstream(ARGS_FIELD(BucketedArgs, grad_out), rows, out);
  // With an activation the sums are exact, so that no rounding crosses a bound, and fall on both sides of
  // each.
  const bool is_exact = problem.activation != Activation::none;
  const ExactActivation activation = exact_activation(problem.activation, 1);
  fill_as(problem.dtype, weight, options.seed, is_exact ? std::max(1.0 / 64, 2 / std::sqrt(in)) : 1,
          is_exact ? 1.0 / 128 : 0);
  for (HostTensor* tensor : {&input, &bias, &upstream})
    fill_as(problem.dtype, *tensor, options.seed, 1, is_exact ? 1.0 / 8 : 0);
  input.strided = upstream.strided = true;
  Inputs inputs{.tensors = {input, weight, bias, upstream}};
  inputs.set(ARGS_FIELD(BucketedArgs, max_activation), 1.0F);
  const std::vector<std::int64_t> chosen = add_buckets(inputs, problem, rows, options.seed);
  std::vector<double> passed(static_cast<std::size_t>(rows * out));  // It is the gradient of the sums.

  using enum Direction;
  const Expectation result = make_expectation("out", forward, ARGS_FIELD(BucketedArgs, out), rows, out, true),
                    grad_weight = make_expectation("grad_weight", backward,
                                                   ARGS_FIELD(BucketedArgs, grad_weight), units, in, false),
                    grad_bias = make_expectation("grad_bias", backward, ARGS_FIELD(BucketedArgs, grad_bias),
                                                 1, units, false);
  Expectation grad_input =
      make_expectation("grad_input", backward, ARGS_FIELD(BucketedArgs, grad_input), rows, in, true);
  grad_input.grows_with_batch = true;
  const auto expect = [&](const Expectation& output, std::int64_t row, std::int64_t column, Exact exact) {
    expect_within(output, row, column, exact, relative_tolerance(1), problem.dtype);
  };

  parallel_for(rows, usable_cores(), [&](std::int64_t r) {
    std::vector<Exact> sums(static_cast<std::size_t>(in));
    for (std::int64_t o = 0; o < out; ++o) {
      const std::int64_t unit = chosen[r] * out + o;
      Exact sum;
      add_term(sum, bias.row(0)[unit]);
      for (std::int64_t i = 0; i < in; ++i) add_term(sum, double{weight.row(unit)[i]} * input.row(r)[i]);
      expect(result, r, o, activation.of(sum));
      passed[r * out + o] = upstream.row(r)[o] * activation.slope(sum.value);
      for (std::int64_t i = 0; i < in; ++i) add_term(sums[i], weight.row(unit)[i] * passed[r * out + o]);
    }
    for (std::int64_t i = 0; i < in; ++i) expect(grad_input, r, i, sums[i]);
  });
  parallel_for(units, usable_cores(), [&](std::int64_t unit) {
    std::vector<Exact> sums(static_cast<std::size_t>(in));
    Exact sum;
    const std::int64_t bucket = unit / out, o = unit % out;
    for (std::int64_t r = 0; r < rows; ++r) {
      if (chosen[r] != bucket) continue;
      add_term(sum, passed[r * out + o]);
      for (std::int64_t i = 0; i < in; ++i) add_term(sums[i], passed[r * out + o] * input.row(r)[i]);
    }
    expect(grad_bias, 0, unit, sum);
    for (std::int64_t i = 0; i < in; ++i) expect(grad_weight, unit, i, sums[i]);
  });

  return {inputs, {result, grad_input, grad_weight, grad_bias}};
}

}  // namespace sparsesmith
