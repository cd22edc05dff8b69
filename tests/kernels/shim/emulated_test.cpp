// The GPU's kernel source, compiled for the host and run under AddressSanitizer.
#include <atomic>
#include <fstream>
#include <map>
#include <mutex>
#include <numeric>

#include "core/elements.h"
#include "core/registry.hpp"
#include "core/shared_library.hpp"
#include "core/step_executable.hpp"
#include "cpu/cpu_device.hpp"
#include "kernels/nnue/composed_transformer/args.h"
#include "kernels/nnue/double_transformer/state.h"
#include "runtime/child_process.hpp"
#include "tests/kernels/contract.hpp"
#include "tests/kernels/shim/scheduler.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/files.hpp"
#include "tests/support/records.hpp"
#include "tuner/compile_pool.hpp"

namespace sparsesmith {
namespace {

/// Stands in for cuBLAS.
void multiply(const Gemm& gemm, const Args& args, std::int64_t rows) {
  const int type = static_cast<int>(gemm.dtype);
  const MatrixView left = gemm.view(gemm.left, args, rows), right = gemm.view(gemm.right, args, rows),
                   result = gemm.view(gemm.result, args, rows);
  const auto at = [&](const MatrixView& matrix, bool transposed, std::int64_t i, std::int64_t j) {
    return element::read(type, matrix.data, transposed ? j * matrix.stride + i : i * matrix.stride + j);
  };
  for (std::int64_t i = 0; i < result.rows; ++i) {
    for (std::int64_t j = 0; j < result.columns; ++j) {
      float sum = gemm.bias ? element::read(type, gemm.bias->in(args).data, j) : 0;
      for (std::int64_t k = 0; k < (gemm.left.transposed ? left.rows : left.columns); ++k)
        sum += at(left, gemm.left.transposed, i, k) * at(right, gemm.right.transposed, k, j);
      element::write(type, result.data, i * result.stride + j, sum);
    }
  }
}

class EmulatedExecutable final : public StepExecutable {
 public:
  EmulatedExecutable(const Plan& plan, const Binaries& binaries)
      : StepExecutable(plan), steps_(plan.steps), kernels_(steps_.size()) {
    for (std::size_t i = 0; i < steps_.size(); ++i)
      SharedLibrary(binaries[i]->image).bind(kernels_[i], "emulated_entry");
  }

  Resources resources() const override { return {}; }

 private:
  void run_kernel(std::size_t step, std::int64_t blocks, const Args& args, void*) const override {
    shim::run_grid(kernels_[step], args, static_cast<unsigned>(blocks),
                   static_cast<unsigned>(steps_[step].kernel.threads), steps_[step].shared_bytes);
  }

  void run_gemm(std::size_t step, std::size_t gemm, std::int64_t rows, const Args& args,
                void*) const override {
    multiply(steps_[step].gemms[gemm], args, rows);
  }

  std::vector<Step> steps_;
  std::vector<shim::KernelFunction> kernels_;
};

class EmulatedGpu final : public CpuDevice {
 public:
  EmulatedGpu() : CpuDevice(paper_gpu(90)) {}

  /// The binary is the path of a shared library.
  Binary compile(const Kernel& kernel) override {
    const std::string source = kernel.source();
    if (const std::scoped_lock lock(mutex_); binaries_.contains(source)) return binaries_.at(source);
    const std::string stem = folder_.path(std::to_string(++compiled_));
    std::ofstream(stem + ".cpp") << kernel_sources().expand(source)
                                 << text(
                                        "extern \"C\" void emulated_entry(const sparsesmith::Args& args) {{ "
                                        "{}(static_cast<const P::Args&>(args)); }}\n",
                                        kernel.entry());
    run_to_completion({SPARSESMITH_TEST_COMPILER, "-std=c++17", "-w", "-g1", "-shared", "-fPIC", "-nostdlib",
                       "-pipe", "-fsanitize=address,alignment", "-fno-sanitize-recover=all", "-include",
                       source_path("tests/kernels/shim/prelude.cuh"), stem + ".cpp", "-o", stem + ".so"},
                      {}, 300);
    const std::scoped_lock lock(mutex_);
    return binaries_[source] = {stem + ".so", "host"};
  }

  std::unique_ptr<Executable> load(const Plan& plan, const Binaries& binaries) override {
    return std::make_unique<EmulatedExecutable>(plan, binaries);
  }

 private:
  TemporaryFolder folder_;
  std::atomic<int> compiled_ = 0;
  std::mutex mutex_;
  std::map<std::string, Binary> binaries_;
};

using Contract = testing::TestWithParam<ContractShape>;

TEST_P(Contract, HoldsOnAnEmulatedGpu) {
  EmulatedGpu gpu;
  check_example_on_device(gpu, GetParam());
  check_contract(gpu, GetParam(), 2, 2);
}

TEST(HotRows, BackwardFindsOneThatOnlyAFewIndexRowsName) {
  constexpr int batch = 8192, slots = 8, hidden = 777;
  IndexRows indices;
  for (int row = 0; row < batch; ++row) {
    const bool hides = row % 1024 >= 40 && row % 1024 < 56;
    indices.add_row(hides ? std::vector(slots, hidden) : std::vector{row % 700});
  }
  EmulatedGpu gpu;
  const Problem problem =
      problem_of("op=sparse-linear inputs=1000 width=4 max_active=8 deterministic=1", batch);
  const Catalog catalog = test_platform().catalog(problem.facing(Direction::backward), gpu.info());
  Plan plan = catalog.admit(catalog.guesses().front().config.set("hot", 32)).value().plan;
  plan.steps.erase(
      std::ranges::find(plan.steps, "count_entries", [](const Step& step) { return step.kernel.name; }),
      plan.steps.end());
  ActivityLog no_log;
  const Loaded picking = CompilePool(gpu, 2, no_log).load(plan, {});
  Fixture fixture(gpu, problem, {indices}, {});
  fixture.reserve(plan);
  const Launch launch = fixture.launch(picking, 0);
  gpu.run({launch});
  EXPECT_EQ(
      std::ranges::count(std::span(elements<int>(args_as<LayerArgs>(*launch.args).hot_rows), 32), hidden), 1);
}

TEST(ColdPairs, TheyReadBytesLeaveTheFlagsAndMeasureEachTable) {
  const Problem problem = problem_of(
      "op=composed-transformer inputs=301 tables=100,201/7 width=56 max_active=24 touched_rows=1", 40);
  EmulatedGpu gpu;
  ActivityLog no_log;
  CompilePool pool(gpu, 2, no_log);
  const auto load = [&](Direction direction, const std::function<Config(Config)>& change) {
    const Catalog catalog = test_platform().catalog(problem.facing(direction), gpu.info());
    for (const Candidate& guess : catalog.guesses()) {
      if (direction == Direction::forward || guess.config.family() == "paired_reduce")
        return pool.load(catalog.admit(change(guess.config)).value().plan, {});
    }
    throw std::logic_error("paired_reduce has no guess");
  };
  const Loaded forward = load(Direction::forward, std::identity()),
               backward = load(Direction::backward,
                               [](Config config) { return config.set("hot", 32).set("cold_lanes", 8); });
  Fixture fixture(gpu, problem, {ContractShape{{.batch = 40}, problem}.indices()}, {});
  ASSERT_EQ(fixture.verify(&forward, &backward), "");

  Launch launch = fixture.launch(backward, 0);
  auto& args = static_cast<ComposedTransformerArgs&>(*launch.args);
  EXPECT_EQ(transformer::saved_format(args), transformer::bytes_format);
  std::array<float, 2> squares{};
  args.gradient_squares.data = squares.data();
  gpu.run({launch});
  for (const auto& [table, rows] : {std::pair{0, 100}, {1, 201}}) {
    const std::span gradient(elements<float>(args.grad_weight_of(table)),
                             static_cast<std::size_t>(rows) * 56);
    const double sum = std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0);
    EXPECT_NEAR(squares.at(static_cast<std::size_t>(table)), sum, 1e-5 * sum);
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, Contract, testing::ValuesIn(contract_cases(true)), case_name);

}  // namespace
}  // namespace sparsesmith
