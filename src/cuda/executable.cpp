#include "cuda/executable.hpp"

#include <algorithm>

#include "core/step_executable.hpp"

namespace sparsesmith::cuda {
namespace {

class CudaExecutable final : public StepExecutable {
 public:
  CudaExecutable(std::shared_ptr<const Context> context, std::shared_ptr<const Blas> blas, const Plan& plan)
      : StepExecutable(plan), context_(std::move(context)), blas_(std::move(blas)) {}

  void add(const DeviceInfo& device, const Step& step, std::shared_ptr<CUmod_st> loaded) {
    const Driver& cu = driver();
    CUmodule module = modules_.emplace_back(std::move(loaded)).get();
    // Fetching the function and its attributes forces lazy loading now, not in the middle of a stream.
    CUfunction function = nullptr;
    check(cu.cuModuleGetFunction(&function, module, step.kernel.entry().c_str()), "finding a kernel");
    // Another plan may give the same kernel more shared memory, so the limit is the device's.
    check(cu.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                static_cast<int>(device.shared_bytes_per_block)),
          "reserving shared memory");
    const auto at_least = [&](int& most, CUfunction_attribute attribute) {
      int value = 0;
      check(cu.cuFuncGetAttribute(&value, attribute, function), "reading a kernel's resources");
      most = std::max(most, value);
    };
    at_least(resources_.registers, CU_FUNC_ATTRIBUTE_NUM_REGS);
    at_least(resources_.local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
    resources_.shared_bytes = std::max(resources_.shared_bytes, step.shared_bytes);
    int blocks = 0;
    check(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, step.kernel.threads,
                                                         static_cast<std::size_t>(step.shared_bytes)),
          "reading a kernel's occupancy");
    const double occupancy = static_cast<double>(blocks * step.kernel.threads) / device.threads_per_processor;
    resources_.occupancy = steps_.empty() ? occupancy : std::min(resources_.occupancy, occupancy);
    steps_.push_back(
        {function, static_cast<unsigned>(step.kernel.threads), static_cast<unsigned>(step.shared_bytes), {}});
    for (const Gemm& gemm : step.gemms) steps_.back().gemms.emplace_back(blas_, gemm);
  }

  Resources resources() const override { return resources_; }

 private:
  struct LoadedStep {
    CUfunction function;
    unsigned threads, shared_bytes;
    std::vector<Blas::Multiplier> gemms;
  };

  void enqueue(const Args& args, void* stream, bool setting_up) const override {
    const Context::Scope scope(*context_);
    StepExecutable::enqueue(args, stream, setting_up);
  }

  void run_kernel(std::size_t index, std::int64_t blocks, const Args& args, void* stream) const override {
    const LoadedStep& step = steps_[index];
    // The driver copies as many bytes as the kernel's own argument struct has.
    void* parameters[] = {const_cast<Args*>(&args)};
    check(driver().cuLaunchKernel(step.function, static_cast<unsigned>(blocks), 1, 1, step.threads, 1, 1,
                                  step.shared_bytes, static_cast<CUstream>(stream), parameters, nullptr),
          "launching a kernel");
  }

  void run_gemm(std::size_t step, std::size_t gemm, std::int64_t rows, const Args& args,
                void* stream) const override {
    steps_[step].gemms[gemm].run(args, rows, static_cast<CUstream>(stream));
  }

  unsigned wait_for(const void* word, void* on) const override {
    auto* stream = static_cast<CUstream>(on);
    const RelaxedCapture relaxed;  // Another stream may be being captured.
    unsigned value = 0;
    check(driver().cuMemcpyDtoHAsync(&value, reinterpret_cast<CUdeviceptr>(word), sizeof value, stream),
          "counting rows");
    check(driver().cuStreamSynchronize(stream), "counting rows");
    return value;
  }

  std::shared_ptr<const Context> context_;
  std::shared_ptr<const Blas> blas_;
  std::vector<std::shared_ptr<CUmod_st>> modules_;
  std::vector<LoadedStep> steps_;
  Resources resources_;
};

}  // namespace

std::shared_ptr<CUmod_st> Modules::load(const std::shared_ptr<const Context>& context,
                                        const std::shared_ptr<const Binary>& binary) {
  if (const std::scoped_lock lock(mutex_); loaded_.contains(binary.get())) {
    if (auto known = loaded_.at(binary.get()).lock()) return known;
  }
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, binary->image.data()), "loading a kernel");
  // The module keeps its binary, so that no other can have that address meanwhile.
  const std::shared_ptr<CUmod_st> owned(module, [context, kept = binary](CUmodule unused) mutable {
    const Context::Scope scope(*context);
    driver().cuModuleUnload(unused);
    kept.reset();
  });
  const std::scoped_lock lock(mutex_);
  std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
  loaded_[binary.get()] = owned;
  return owned;
}

std::unique_ptr<Executable> load_executable(Modules& modules, const std::shared_ptr<const Context>& context,
                                            const DeviceInfo& device, const Plan& plan,
                                            const Binaries& binaries, std::shared_ptr<const Blas> blas) {
  const Context::Scope scope(*context);
  const RelaxedCapture relaxed;
  auto executable = std::make_unique<CudaExecutable>(context, std::move(blas), plan);
  for (std::size_t i = 0; i < plan.steps.size(); ++i)
    executable->add(device, plan.steps[i], modules.load(context, binaries.at(i)));
  return executable;
}

}  // namespace sparsesmith::cuda
