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

/// The middle buckets are the fullest, as with piece counts. Of three or more, the first is empty.
std::vector<std::int64_t> uneven_buckets(std::int64_t rows, std::int64_t buckets, std::uint64_t seed) {
  Random random(seed);
  const std::int64_t first = buckets >= 3 ? 1 : 0;
  std::vector<std::int64_t> chosen(static_cast<std::size_t>(rows));
  for (std::int64_t& bucket : chosen) {
    const double share = (random.uniform() + random.uniform()) / 2;
    bucket = first + static_cast<std::int64_t>(share * static_cast<double>(buckets - first));
  }
  return chosen;
}

void add_buckets(Inputs& inputs, const BucketedProblem& problem, const std::vector<std::int64_t>& chosen) {
  const int bytes = problem.index_bytes();
  const HostTensor& tensor =
      inputs.tensors.emplace_back(ARGS_FIELD(BucketedArgs, buckets), 1, std::ssize(chosen), bytes);
  if (bytes == 8) {
    std::ranges::copy(chosen, tensor.row<std::int64_t>(0));
  } else {
    std::ranges::copy(chosen, tensor.row<std::int32_t>(0));
  }
  if (chosen.empty()) return;
  for (const std::int64_t bad : {std::int64_t{-1}, problem.buckets, std::int64_t{1} << (4 * bytes)})
    inputs.bad_inputs.push_back({tensor.field, std::ssize(chosen) / 2, bytes, bad, "bucket"});
}

}  // namespace

Example bucketed_example(const BucketedProblem& problem, std::int64_t rows, ExampleOptions options) {
  const std::int64_t in = problem.in_features, out = problem.out_features, units = problem.buckets * out;
  HostTensor input(ARGS_FIELD(BucketedArgs, input), rows, in),
      weight(ARGS_FIELD(BucketedArgs, weight), units, in), bias(ARGS_FIELD(BucketedArgs, bias), 1, units),
      upstream(ARGS_FIELD(BucketedArgs, grad_out), rows, out);
  for (HostTensor* tensor : {&input, &weight, &bias, &upstream})
    fill_as(problem.dtype, *tensor, options.seed, 1);
  input.strided = upstream.strided = true;
  const std::vector<std::int64_t> chosen = uneven_buckets(rows, problem.buckets, options.seed);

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
      for (std::int64_t i = 0; i < in; ++i) {
        add_term(sum, double{weight.row(unit)[i]} * input.row(r)[i]);
        add_term(sums[i], double{weight.row(unit)[i]} * upstream.row(r)[o]);
      }
      expect(result, r, o, sum);
    }
    for (std::int64_t i = 0; i < in; ++i) expect(grad_input, r, i, sums[i]);
  });
  parallel_for(units, usable_cores(), [&](std::int64_t unit) {
    std::vector<Exact> sums(static_cast<std::size_t>(in));
    Exact sum;
    const std::int64_t bucket = unit / out, o = unit % out;
    for (std::int64_t r = 0; r < rows; ++r) {
      if (chosen[r] != bucket) continue;
      add_term(sum, upstream.row(r)[o]);
      for (std::int64_t i = 0; i < in; ++i) add_term(sums[i], double{upstream.row(r)[o]} * input.row(r)[i]);
    }
    expect(grad_bias, 0, unit, sum);
    for (std::int64_t i = 0; i < in; ++i) expect(grad_weight, unit, i, sums[i]);
  });

  Example example{.inputs = {.tensors = {input, weight, bias, upstream}},
                  .outputs = {result, grad_input, grad_weight, grad_bias}};
  add_buckets(example.inputs, problem, chosen);
  return example;
}

}  // namespace sparsesmith
