// The stages of a joined output and of its head, with their forms for the CPU.
#include <algorithm>

#include "kernels/common/activation.h"
#include "kernels/common/host_elements.h"
#include "kernels/common/host_fault.h"
#include "kernels/nnue/double_transformer/operation.hpp"
#include "kernels/nnue/planning/planning.hpp"

namespace sparsesmith {
namespace {

/// One position of a launch, whose sums are in the saved state.
class HostPosition {
 public:
  HostPosition(const LayerProblem& problem, const Args& args, int position)
      : problem_(problem),
        args_(args_as<DoubleTransformerArgs>(args)),
        l1_(static_cast<int>(problem.l1())),
        position_(static_cast<unsigned>(position)),
        us_(elements<float>(args_.us)[position]),
        them_(elements<float>(args_.them)[position]),
        sums_(transformer::saved_row(args, 2 * position, l1_)) {
    if (args_.head_buckets.data == nullptr) return;
    const std::int64_t given = elements<std::int64_t>(args_.head_buckets)[position];
    if (given >= 0 && given < problem.head) {
      bucket = given;
    } else {
      report_on_host(args, head_fault, given, problem.head);
    }
  }

  std::int64_t bucket = 0;

  /// `column` counts through both sides, here and below.
  float output(int column) const {
    return activation::apply(static_cast<int>(problem_.activation), mixed(column), args_.max_activation);
  }

  void write() const {
    if (problem_.head == 0)
      return write_elements(problem_, args_.out.row(position_), 0, 2 * l1_, [&](int c) { return output(c); });
    double sum = args_.head_bias.data == nullptr ? 0 : elements<float>(args_.head_bias)[bucket];
    for (int column = 0; column < 2 * l1_; ++column) sum += weight(column) * output(column);
    *reinterpret_cast<float*>(args_.out.row(position_)) = static_cast<float>(sum);
  }

  float upstream(int column) const {
    return element::read(static_cast<int>(problem_.dtype), args_.grad_out.row(position_), column);
  }

  float sum_gradient(int view, int column) const {
    return us_ * mixed_gradient(view * l1_ + column) + them_ * mixed_gradient((1 - view) * l1_ + column);
  }

 private:
  float mixed(int column) const {
    return transformer::mix(us_, sums_[column], them_, sums_[column < l1_ ? column + l1_ : column - l1_]);
  }

  float weight(int column) const { return elements<float>(args_.head_weight)[bucket * 2 * l1_ + column]; }

  float mixed_gradient(int column) const {
    return activation::pass_back(
        problem_.head > 0 ? upstream(0) * weight(column) : upstream(column),
        activation::slope(static_cast<int>(problem_.activation), mixed(column), args_.max_activation));
  }

  const LayerProblem& problem_;
  const DoubleTransformerArgs& args_;
  int l1_;
  unsigned position_;
  float us_, them_;
  const float* sums_;
};

void join_on_host(const LayerProblem& problem, const Args& args, int first_row, int last_row) {
  if (first_row == 0) transformer::write_header(args, transformer::sums_format);
  for (int p = first_row / 2; p < last_row / 2; ++p) HostPosition(problem, args, p).write();
}

void read_joined_gradient(const LayerProblem& problem, const Args& args, ColumnRange at, float* gradient) {
  const HostPosition position(problem, args, at.row / 2);
  const int count = columns_before(at, static_cast<int>(problem.l1()));
  for (int i = 0; i < count; ++i) gradient[i] = position.sum_gradient(at.row % 2, at.column + i);
  read_psqt_on_host(problem, args, at, gradient);
}

/// A task takes as many columns of one bucket's gradient as a block of the GPU does.
void head_gradient_on_host(const LayerProblem& problem, const Args& given, std::int64_t bucket, int first,
                           int count) {
  const auto& args = args_as<DoubleTransformerArgs>(given);
  const int columns = static_cast<int>(2 * problem.l1()), end = std::min(first + count, columns + 1);
  std::array<double, 32> sums{};
  for (int p = 0; p < args.rows / 2; ++p) {
    const HostPosition position(problem, args, p);
    for (int c = first; c < end && position.bucket == bucket; ++c)
      sums.at(static_cast<std::size_t>(c - first)) +=
          position.upstream(0) * (c < columns ? position.output(c) : 1);
  }
  for (int c = first; c < end && (c < columns || args.grad_head_bias.data != nullptr); ++c) {
    float& to = c < columns ? elements<float>(args.grad_head_weight)[bucket * columns + c]
                            : elements<float>(args.grad_head_bias)[bucket];
    to = static_cast<float>(sums.at(static_cast<std::size_t>(c - first))) + (args.accumulate != 0 ? to : 0);
  }
}

void add_head_gradient(Stages& stages, const LayerProblem& problem) {
  constexpr int threads = 256, lanes = 8;
  const int vector = problem.widest_vector();
  // A warp meets 32 positions of its own bucket, on average.
  const std::int64_t chunk = 32 * problem.head, warps = problem.head * ceil_div(problem.l1(), 32 * vector),
                     vectors = 2 * problem.l1() / vector + 1, across = ceil_div(vectors, lanes);
  stages.backward_staging.push_back({ARGS_FIELD(DoubleTransformerArgs, head_partials),
                                     {0, problem.head * vectors * vector * 4, 2 * chunk}});
  const int summing_warps = warps % 4 == 0 ? 4 : 1;
  stages.after_backward = {
      {.kernel =
           layer_kernel(problem, "sum_head_chunks", head_header, 32 * summing_warps, {{"chunk", chunk}}),
       .blocks = {0, warps / summing_warps, 2 * chunk},
       .traffic = {.memory = batch_bytes(problem)},
       .host = [](const Args&, std::int64_t) {}},
      {.kernel = layer_kernel(problem, "write_head_gradient", head_header, threads,
                              {{"chunk", chunk}, {"lanes", lanes}}),
       .blocks = {problem.head * across},
       .shared_bytes = std::int64_t{threads} * vector * 4,
       .host = [=](const Args& args, std::int64_t block) {
         head_gradient_on_host(problem, args, block / across,
                               static_cast<int>(block % across) * lanes * vector, lanes * vector);
       }}};
}

}  // namespace

Stages with_joined_output(Stages stages, const LayerProblem& problem) {
  constexpr int threads = 256;
  stages.finish = {layer_kernel(problem, "join_sums", stages.epilogue_header, threads),
                   {0, 1, threads / 16},
                   0,
                   {.memory = batch_bytes(problem) * (problem.head > 0 ? 1 : 2)}};
  stages.finish_on_host = join_on_host;
  stages.read_on_host = read_joined_gradient;
  if (problem.head > 0) add_head_gradient(stages, problem);
  return stages;
}

}  // namespace sparsesmith
