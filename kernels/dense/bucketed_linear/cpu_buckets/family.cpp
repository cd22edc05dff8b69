// The bucketed layer on the CPU. A task takes a range of rows, or a few outputs of one bucket's gradient.
#include "core/elements.h"
#include "kernels/common/activation.h"
#include "kernels/common/host_fault.h"
#include "kernels/common/planning.hpp"
#include "kernels/dense/bucketed_linear/args.h"
#include "kernels/dense/bucketed_linear/problem.hpp"

namespace sparsesmith {
namespace {

using BucketedTarget = TargetOf<BucketedProblem>;

constexpr std::int64_t task_rows = 32, task_outputs = 8;

template <int Type>
class HostLayer {
 public:
  HostLayer(const BucketedProblem& problem, const Args& args)
      : problem_(problem),
        args_(args_as<BucketedArgs>(args)),
        in_(problem.in_features),
        out_(problem.out_features),
        kind_(static_cast<int>(problem.activation)) {}

  void forward(std::int64_t task) const {
    for (std::int64_t r = task * task_rows; r < end_of(task); ++r) {
      const std::optional<std::int64_t> bucket = checked_bucket(r);
      for (std::int64_t o = 0; o < out_; ++o) {
        const float sum = bucket ? output(r, *bucket * out_ + o) : 0;
        element::write(Type, row(args_.out, r), o, activation::apply(kind_, sum, args_.max_activation));
        if (kind_ != activation::none && args_.saved.data != nullptr)
          slope(r, o) = activation::slope(kind_, sum, args_.max_activation);
      }
    }
  }

  void input_gradient(std::int64_t task) const {
    for (std::int64_t r = task * task_rows; r < end_of(task); ++r) {
      const std::optional<std::int64_t> bucket = checked_bucket(r);
      for (std::int64_t first = 0; args_.grad_input.data != nullptr && first < in_; first += strip) {
        Strip sums{};
        for (std::int64_t o = 0; bucket && o < out_; ++o)
          add_scaled(sums, row(args_.weight, *bucket * out_ + o), first, upstream(r, o));
        store(row(args_.grad_input, r), first, sums);
      }
    }
  }

  void weight_gradient(std::int64_t task) const {
    const std::int64_t tasks = ceil_div(out_, task_outputs), bucket = task / tasks,
                       output = task % tasks * task_outputs, count = std::min(task_outputs, out_ - output);
    for (std::int64_t first = 0; args_.grad_weight.data != nullptr && first < in_; first += strip) {
      Strip sums[task_outputs]{};
      float biases[task_outputs]{};
      for (std::int64_t r = 0; r < args_.rows; ++r) {
        if (problem_.bucket_of(args_, r) != bucket) continue;
        for (std::int64_t o = 0; o < count; ++o) {
          const float gradient = upstream(r, output + o);
          add_scaled(sums[o], row(args_.input, r), first, gradient);
          biases[o] += gradient;
        }
      }
      for (std::int64_t o = 0, unit = bucket * out_ + output; o < count; ++o, ++unit) {
        store(row(args_.grad_weight, unit), first, sums[o]);
        if (args_.grad_bias.data != nullptr) element::write(Type, args_.grad_bias.data, unit, biases[o]);
      }
    }
  }

 private:
  /// The sums of so many inputs are kept on the stack, so that a launch allocates nothing.
  static constexpr std::int64_t strip = 512;
  using Strip = std::array<float, strip>;

  static char* row(const Tensor& matrix, std::int64_t r) { return matrix.row(static_cast<unsigned>(r)); }
  std::int64_t end_of(std::int64_t task) const {
    return std::min<std::int64_t>(args_.rows, (task + 1) * task_rows);
  }

  float& slope(std::int64_t r, std::int64_t o) const { return elements<float>(args_.saved)[r * out_ + o]; }

  float upstream(std::int64_t r, std::int64_t o) const {
    const float gradient = element::read(Type, row(args_.grad_out, r), o);
    return kind_ == activation::none ? gradient : activation::pass_back(gradient, slope(r, o));
  }

  std::optional<std::int64_t> checked_bucket(std::int64_t r) const {
    const std::int64_t bucket = problem_.bucket_of(args_, r);
    if (bucket >= 0 && bucket < problem_.buckets) return bucket;
    report_on_host(args_, bucket_fault, bucket, problem_.buckets);
    return std::nullopt;
  }

  float output(std::int64_t r, std::int64_t unit) const {
    const char *input = row(args_.input, r), *weight = row(args_.weight, unit);
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
    for (std::int64_t i = 0; i < in_; ++i)
      sum += element::read(Type, input, i) * element::read(Type, weight, i);
    return args_.bias.data == nullptr ? sum : sum + element::read(Type, args_.bias.data, unit);
  }

  void add_scaled(Strip& sums, const char* from, std::int64_t first, float scale) const {
    const std::int64_t count = std::min(strip, in_ - first);
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) sums[i] += scale * element::read(Type, from, first + i);
  }

  void store(char* to, std::int64_t first, const Strip& sums) const {
    for (std::int64_t i = 0; i < std::min(strip, in_ - first); ++i)
      element::write(Type, to, first + i, sums[i]);
  }

  const BucketedProblem& problem_;
  const BucketedArgs& args_;
  std::int64_t in_, out_;
  int kind_;
};

template <int Type>
Plan host_plan(const BucketedProblem& problem, int threads) {
  using Layer = HostLayer<Type>;
  const auto step = [&](Extent tasks, void (Layer::*work)(std::int64_t) const) {
    return Step{.kernel = make_kernel(problem, "cpu_buckets", "core/elements.h", threads),
                .blocks = tasks,
                .host = [=](const Args& args, std::int64_t task) { (Layer(problem, args).*work)(task); }};
  };
  const Extent by_rows{.each = 1, .group = task_rows};
  if (problem.direction == Direction::forward) return {{step(by_rows, &Layer::forward)}};
  return {{step(by_rows, &Layer::input_gradient),
           step({problem.buckets * ceil_div(problem.out_features, task_outputs)}, &Layer::weight_gradient)}};
}

class CpuBuckets : public FamilyOf<BucketedProblem> {
 public:
  bool supports(const BucketedTarget& target) const override { return target.device.kind == DeviceKind::cpu; }
  int priority(const BucketedTarget&) const override { return 10; }

  /// It takes a thread for about every million products.
  Config guess(const BucketedTarget& target) const override {
    const BucketedProblem& problem = target.problem;
    const std::int64_t millions = problem.bucket * problem.in_features * problem.out_features >> 20;
    return Config("cpu_buckets").set("threads", static_cast<int>(std::min<std::int64_t>(millions, 1024)));
  }

  Space space(const BucketedTarget& target) const override {
    return Space().numbers("threads", host_thread_counts(target.device));
  }

  Plan plan(const BucketedTarget& target, const Config& config) const override {
    constexpr std::array by_type{host_plan<element::float32>, host_plan<element::float16>,
                                 host_plan<element::bfloat16>};
    return by_type.at(static_cast<std::size_t>(target.problem.dtype))(target.problem,
                                                                      config.number("threads"));
  }
};

}  // namespace

DEFINE_FAMILY(CpuBuckets, cpu_buckets)

}  // namespace sparsesmith
