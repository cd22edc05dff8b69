#include "core/step_executable.hpp"

#include "core/error.hpp"

namespace sparsesmith {

StepExecutable::StepExecutable(const Plan& plan) : waits_(plan.waits()) {
  for (const Step& step : plan.steps)
    steps_.push_back({step.blocks, step.needed.holds, step.sets_up, step.count, step.gemms.size()});
}

void StepExecutable::enqueue(const Args& args, void* stream, bool setting_up) const {
  std::int64_t rows = args.rows;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const Outline& step = steps_[i];
    if (step.sets_up != setting_up || (step.is_needed != nullptr && !step.is_needed(args))) continue;
    if (const std::int64_t blocks = step.blocks.at(args.rows); blocks > 0)
      run_kernel(i, blocks, args, stream);
    if (step.count) rows = step.count->get(args, [&](const void* word) { return wait_for(word, stream); });
    for (std::size_t gemm = 0; gemm < step.gemms; ++gemm) run_gemm(i, gemm, rows, args, stream);
  }
}

void StepExecutable::run_gemm(std::size_t, std::size_t, std::int64_t, const Args&, void*) const {
  fail(Failure::unavailable, "this device has no library for matrix products");
}

}  // namespace sparsesmith
