#include "cuda/executable.hpp"

#include <algorithm>

namespace sparsesmith::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(std::shared_ptr<const Context> context, std::shared_ptr<const Blas> blas, bool waits)
      : context_(std::move(context)), blas_(std::move(blas)), waits_(waits) {}

  ~CudaExecutable() override {
    const Context::Scope scope(*context_);
    for (CUmodule module : modules_) driver().cuModuleUnload(module);
  }

  CudaExecutable(const CudaExecutable&) = delete;
  CudaExecutable& operator=(const CudaExecutable&) = delete;

  void add(const DeviceInfo& device, const Step& step, const Binary& binary) {
    const Driver& cu = driver();
    CUmodule module = nullptr;
    check(cu.cuModuleLoadData(&module, binary.image.data()), "loading a kernel");
    modules_.push_back(module);
    // Fetching the function and its attributes forces lazy loading now, not in the middle of a stream.
    CUfunction function = nullptr;
    check(cu.cuModuleGetFunction(&function, module, step.kernel.entry().c_str()), "finding a kernel");
    check(cu.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                static_cast<int>(step.shared_bytes)),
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
    steps_.push_back({function,
                      step.blocks,
                      static_cast<unsigned>(step.kernel.threads),
                      static_cast<unsigned>(step.shared_bytes),
                      step.only_clears,
                      step.sets_up,
                      step.count,
                      {}});
    for (const Product& product : step.products) steps_.back().products.emplace_back(blas_, product);
  }

  Resources resources() const override { return resources_; }
  bool waits() const override { return waits_; }

 private:
  struct LoadedStep {
    CUfunction function;
    Extent blocks;
    unsigned threads, shared_bytes;
    bool only_clears, sets_up;
    std::optional<RowCount> count;
    std::vector<Blas::Multiplier> products;
  };

  void enqueue(const Args& args, void* on, bool setting_up) const override {
    const Context::Scope scope(*context_);
    auto* stream = static_cast<CUstream>(on);
    void* parameters[] = {const_cast<Args*>(&args)};
    std::int64_t rows = args.rows;
    for (const LoadedStep& step : steps_) {
      if (step.sets_up != setting_up || (step.only_clears && args.accumulate != 0)) continue;
      if (const auto blocks = static_cast<unsigned>(step.blocks.at(args.rows)); blocks > 0) {
        check(driver().cuLaunchKernel(step.function, blocks, 1, 1, step.threads, 1, 1, step.shared_bytes,
                                      stream, parameters, nullptr),
              "launching a kernel");
      }
      if (step.count) rows = step.count->get(args, [&](const void* word) { return wait_for(word, stream); });
      for (const Blas::Multiplier& product : step.products) product.run(args, rows, stream);
    }
  }

  static unsigned wait_for(const void* word, CUstream stream) {
    const RelaxedCapture relaxed;  // Another stream may be being captured.
    unsigned value = 0;
    check(driver().cuMemcpyDtoHAsync(&value, reinterpret_cast<CUdeviceptr>(word), sizeof value, stream),
          "counting rows");
    check(driver().cuStreamSynchronize(stream), "counting rows");
    return value;
  }

  std::shared_ptr<const Context> context_;
  std::shared_ptr<const Blas> blas_;
  bool waits_;
  std::vector<CUmodule> modules_;
  std::vector<LoadedStep> steps_;
  Resources resources_;
};

}  // namespace

std::unique_ptr<Executable> load_executable(std::shared_ptr<const Context> context, const DeviceInfo& device,
                                            const Plan& plan, const Binaries& binaries,
                                            std::shared_ptr<const Blas> blas) {
  const Context::Scope scope(*context);
  const RelaxedCapture relaxed;
  auto executable = std::make_unique<CudaExecutable>(std::move(context), std::move(blas), plan.waits());
  for (std::size_t i = 0; i < plan.steps.size(); ++i) executable->add(device, plan.steps[i], *binaries.at(i));
  return executable;
}

}  // namespace sparsesmith::cuda
