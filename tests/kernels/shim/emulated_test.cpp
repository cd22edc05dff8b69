// The GPU's kernel source, compiled for the host and run under AddressSanitizer.
#include <atomic>
#include <fstream>

#include "core/elements.h"
#include "core/shared_library.hpp"
#include "cpu/cpu_device.hpp"
#include "kernels/registry.hpp"
#include "runtime/child_process.hpp"
#include "tests/kernels/contract.hpp"
#include "tests/kernels/shim/scheduler.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/files.hpp"

namespace sparsesmith {
namespace {

/// Stands in for cuBLAS.
void multiply(const Product& product, const Args& args, std::int64_t rows) {
  const int type = static_cast<int>(product.dtype);
  const MatrixView left = product.view(product.left, args, rows),
                   right = product.view(product.right, args, rows),
                   result = product.view(product.result, args, rows);
  const auto at = [&](const MatrixView& matrix, bool transposed, std::int64_t i, std::int64_t j) {
    return element::read(type, matrix.data, transposed ? j * matrix.stride + i : i * matrix.stride + j);
  };
  for (std::int64_t i = 0; i < result.rows; ++i) {
    for (std::int64_t j = 0; j < result.columns; ++j) {
      float sum = product.bias_slot ? element::read(type, args.data[*product.bias_slot], j) : 0;
      for (std::int64_t k = 0; k < (product.left.transposed ? left.rows : left.columns); ++k)
        sum += at(left, product.left.transposed, i, k) * at(right, product.right.transposed, k, j);
      element::write(type, result.data, i * result.stride + j, sum);
    }
  }
}

class EmulatedExecutable final : public Executable {
 public:
  EmulatedExecutable(const Plan& plan, const Binaries& binaries)
      : steps_(plan.steps), kernels_(steps_.size()) {
    for (std::size_t i = 0; i < steps_.size(); ++i)
      SharedLibrary(binaries[i]->image).bind(kernels_[i], steps_[i].kernel.entry().c_str());
  }

  Resources resources() const override { return {}; }

 private:
  void enqueue(const Args& args, void*, bool setting_up) const override {
    std::int64_t rows = args.rows;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      if (step.sets_up != setting_up || (step.only_clears && args.accumulate != 0)) continue;
      shim::run_grid(kernels_[i], args, static_cast<unsigned>(step.blocks.at(args.rows)),
                     static_cast<unsigned>(step.kernel.threads), step.shared_bytes);
      if (step.count)
        rows = step.count->get(args, [](const void* word) { return *static_cast<const unsigned*>(word); });
      for (const Product& product : step.products) multiply(product, args, rows);
    }
  }

  std::vector<Step> steps_;
  std::vector<shim::KernelFunction> kernels_;
};

class EmulatedGpu final : public CpuDevice {
 public:
  EmulatedGpu() : CpuDevice(paper_gpu(90)) {}

  /// The binary is the path of a shared library.
  Binary compile(const Kernel& kernel) override {
    const std::string stem = folder_.path(std::to_string(++compiled_));
    std::ofstream(stem + ".cpp") << kernel_sources().expand(kernel.source());
    run_to_completion({SPARSESMITH_TEST_COMPILER, "-std=c++17", "-w", "-g1", "-shared", "-fPIC", "-nostdlib",
                       "-pipe", "-fsanitize=address,alignment", "-fno-sanitize-recover=all", "-include",
                       source_path("tests/kernels/shim/prelude.cuh"), stem + ".cpp", "-o", stem + ".so"},
                      {}, 300);
    return {stem + ".so", "host"};
  }

  std::unique_ptr<Executable> load(const Plan& plan, const Binaries& binaries) override {
    return std::make_unique<EmulatedExecutable>(plan, binaries);
  }

 private:
  TemporaryFolder folder_;
  std::atomic<int> compiled_ = 0;
};

using Contract = testing::TestWithParam<ContractCase>;

TEST_P(Contract, HoldsOnAnEmulatedGpu) {
  EmulatedGpu gpu;
  check_contract(gpu, GetParam(), 2, 2);
}

INSTANTIATE_TEST_SUITE_P(Shapes, Contract, testing::ValuesIn(contract_cases(true)), case_name);

}  // namespace
}  // namespace sparsesmith
