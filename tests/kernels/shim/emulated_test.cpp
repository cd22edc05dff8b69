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
#include "kernels/update/deferred_rows/history.h"
#include "kernels/update/deferred_rows/host.hpp"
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

/// Gives the default's plan, or with a wish that of its family's guess with the wish's values.
Plan plan_near(const Problem& problem, const Device& gpu, const std::optional<Config>& wish) {
  const Catalog catalog = test_platform().catalog(problem, gpu.info());
  for (Candidate& guess : catalog.guesses()) {
    if (!wish) return guess.plan;
    if (guess.config.family() != wish->family()) continue;
    for (const auto& [name, value] : wish->values()) guess.config.set(name, value);
    return catalog.admit(guess.config).value().plan;
  }
  throw std::logic_error("the family has no guess");
}

TEST(HotRows, AreSortedInRunsWhetherOrNotAPieceFitsInSharedMemory) {
  constexpr int batch = 200, slots = 96, inputs = 300;
  IndexRows indices;
  for (int row = 0; row < 2 * batch; ++row) {
    std::vector<int> features(row < 128 ? slots : row % 9);
    for (int slot = 0; int& feature : features) feature = (row + 7 * slot++) * (row % 5) % inputs;
    indices.add_row(features);
  }
  EmulatedGpu gpu;
  ActivityLog no_log;
  CompilePool pool(gpu, 2, no_log);
  const Problem problem = problem_of("op=double-transformer inputs=300 width=40 max_active=96", batch);
  const Loaded forward = pool.load(plan_near(problem, gpu, std::nullopt), {});
  for (const char* wish :
       {"paired_reduce(hot=256,tile=256)", "paired_reduce(hot=32,prologue=apart,tile=384)"}) {
    const Loaded backward =
        pool.load(plan_near(problem.facing(Direction::backward), gpu, Config::parse(wish)), {});
    EXPECT_EQ(Fixture(gpu, problem, {indices}, {}).verify(&forward, &backward), "") << wish;
  }
}

/// A composed transformer on an emulated GPU, whose backward pass is near the config of the test's parameter.
class KeptGradients : public testing::TestWithParam<const char*> {
 protected:
  static constexpr int width = 136, rows[] = {100, 201};

  Loaded load(Direction direction, const std::optional<Config>& wish) {
    return pool_.load(plan_near(problem_.facing(direction), gpu_, wish), {});
  }

  static std::vector<float> gradient_in(const ComposedTransformerArgs& args, int table) {
    const float* first = elements<float>(args.grad_weight_of(table));
    return {first, first + std::ptrdiff_t{rows[table]} * width};
  }

  const Problem problem_ = problem_of(
      "op=composed-transformer inputs=301 tables=100,201/7 width=136 max_active=24 touched_rows=1", 40);
  EmulatedGpu gpu_;
  ActivityLog no_log_;
  CompilePool pool_{gpu_, 2, no_log_};
};

TEST_P(KeptGradients, BackwardReadsBytesMeasuresEachTableAndTakesAnyScale) {
  const Loaded forward = load(Direction::forward, std::nullopt),
               backward = load(Direction::backward, Config::parse(GetParam()));
  Fixture fixture(gpu_, problem_, {ContractShape{{.batch = 40}, problem_}.indices()}, {});
  ASSERT_EQ(fixture.verify(&forward, &backward), "");

  const Launch launch = fixture.launch(backward, 0);
  const auto& args = args_as<ComposedTransformerArgs>(*launch.args);
  EXPECT_EQ(transformer::saved_format(args), transformer::bytes_format);
  for (const int table : {0, 1}) {
    const std::vector<float> gradient = gradient_in(args, table);
    const double sum = std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0);
    EXPECT_NEAR(elements<float>(args.gradient_squares)[table], sum, 1e-5 * sum);
  }

  const std::vector<float> usual = gradient_in(args, 0);
  for (float scale = 1; const float factor : {0x1p40F, 0x1p-120F}) {
    for (unsigned position = 0; position < 40; ++position) {
      for (float& value : std::span(reinterpret_cast<float*>(args.grad_out.row(position)), 128))
        value *= factor;
    }
    scale *= factor;
    gpu_.run({launch});
    const std::vector<float> scaled = gradient_in(args, 0);
    for (std::size_t i = 0; i < usual.size(); ++i)
      ASSERT_NEAR(scaled[i] / (i % width < 128 ? scale : 1), usual[i], 1e-5) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Emulated, KeptGradients,
                         testing::Values("paired_reduce(cold_lanes=8,hot=32,tiles=bytes)",
                                         "packed_reduce(cleared=touched)"));

TEST(DeferredRows, PackingThemOnAnEmulatedGpuEqualsACatchUpAndThenPacking) {
  constexpr int width = 40, first_rows = 50, rows = 90;
  const Problem problem =
      problem_of("op=composed-transformer inputs=90 tables=50,40/7 width=40 max_active=6 touched_rows=1", 9);
  EmulatedGpu gpu;
  ActivityLog no_log;
  const Loaded forward = CompilePool(gpu, 2, no_log)
                             .load(test_platform().catalog(problem, gpu.info()).guesses().front().plan, {});
  const auto result = [&](bool is_fused) {
    Fixture fixture(gpu, problem, {ContractShape{{.batch = 9}, problem}.indices()}, {});
    fixture.reserve(forward.plan);
    Launch launch = fixture.launch(forward, 0);
    auto& args = static_cast<ComposedTransformerArgs&>(*launch.args);
    // The first table's rows are one to three steps behind, and the last step is open. The second is not
    // deferred.
    HistoryHeader header{3, 0, 1};
    std::array<rule::Coefficients, history_steps> steps{};
    steps.fill({.clip = 0.5F, .decay = 0.25F, .step = -0.5F, .low = -300, .high = 300});
    std::vector<float> gradient(std::size_t{first_rows} * width, 0.25F);
    std::array<unsigned, first_rows> done{};
    std::array<char, first_rows> flags{};
    for (unsigned row = 0; row < first_rows; ++row) {
      done.at(row) = row % 3;
      flags.at(row) = row % 4 == 0 ? 1 : 0;
    }
    gradient[0] = 1000;  // Row 0 leaves the range of 16 bits.
    DeferredArgs deferred = args.deferred;
    deferred.rows = rows;
    deferred.rule = rule::sgd;
    deferred.table_count = 2;
    deferred.tables[0] = {
        {.weight = args.weight, .gradient = {gradient.data()}, .touched_rows = {flags.data()}},
        {&header},
        {steps.data()},
        {done.data()}};
    deferred.tables[1].first_row = first_rows;
    if (is_fused) args.deferred = deferred;
    for (int row = 0; !is_fused && row < rows; ++row) replay_on_host(deferred, width, row, true);
    gpu.run({launch});
    EXPECT_EQ(header.is_open, is_fused ? 0U : 1U);
    return std::pair(fixture.digest_of(Direction::forward), gradient);
  };
  EXPECT_EQ(result(true), result(false));
}

INSTANTIATE_TEST_SUITE_P(Shapes, Contract, testing::ValuesIn(contract_cases(true)), case_name);

}  // namespace
}  // namespace sparsesmith
