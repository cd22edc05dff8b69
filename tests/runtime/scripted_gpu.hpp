// A runtime whose GPU only counts what it is asked to do.
#pragma once

#include "cpu/cpu_device.hpp"
#include "kernels/common/host_fault.h"
#include "kernels/nnue/sparse_linear/args.h"
#include "runtime/typed_call.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {

/// What a scripted GPU is like, and what it has been asked to do.
struct Script {
  std::string compiler = "nvrtc 13.0";
  std::atomic<int> compiles = 0, launches = 0;
  std::mutex mutex;
  std::vector<std::string> loaded;
  bool waits = false;
  std::function<void(const Kernel&)> on_compile = [](const Kernel&) {};
};

class ScriptedGpu final : public CpuDevice {
 public:
  explicit ScriptedGpu(Script& script) : CpuDevice(paper_gpu(90)), script_(script) {}

  std::string compiler() override { return script_.compiler; }

  Binary compile(const Kernel& kernel) override {
    script_.on_compile(kernel);
    if (script_.compiler.empty()) fail(Failure::unavailable, "no usable NVRTC");
    ++script_.compiles;
    return {"sound", script_.compiler};
  }

  std::unique_ptr<Executable> load(const Plan&, const Binaries& binaries) override {
    const std::scoped_lock lock(script_.mutex);
    for (const auto& binary : binaries) script_.loaded.push_back(binary->image);
    return std::make_unique<Counting>(script_);
  }

  std::unique_ptr<Stopwatch> stopwatch() override { return std::make_unique<TenMicroseconds>(); }

 private:
  struct Counting final : Executable {
    explicit Counting(Script& script) : script(script) {}
    /// Like a GPU, it reports a bad first index without failing the launch.
    void enqueue(const Args& args, void*, bool) const override {
      ++script.launches;
      if (const int index = *elements<int>(args_as<LayerArgs>(args).indices); index >= 500)
        report_on_host(args, row_fault, index, 500);
    }
    bool waits() const override { return script.waits; }
    Resources resources() const override { return {}; }

    Script& script;
  };

  struct TenMicroseconds final : Stopwatch {
    void start(void*) override {}
    void stop(void*) override {}
    std::optional<double> read() override { return 10; }
  };

  Script& script_;
};

using LinearCall = TypedCall<Problem, SparseLinearArgs>;

class RuntimeTest : public testing::Test {
 protected:
  /// A new runtime, as in a later process.
  std::unique_ptr<Runtime> start(Mode mode = Mode::cached) {
    Settings settings([](const char*) { return std::nullopt; });
    settings.db_path = path_;
    settings.mode = mode;
    Platform platform = test_platform();
    platform.open_device = [this](int) { return std::make_unique<ScriptedGpu>(script_); };
    warnings_.clear();
    return std::make_unique<Runtime>(settings, platform,
                                     [this](const std::string& line) { warnings_.push_back(line); });
  }

  LinearCall call_of(int batch = 600) {
    LinearCall call{.ordinal = 0, .problem = small_linear(batch)};
    call.args.rows = batch;
    call.args.indices.data = indices_.data();
    return call;
  }

  Route launch(Runtime& runtime, int batch = 600) {
    LinearCall call = call_of(batch);
    runtime.launch(call);
    return runtime.prepare(call, false)->choice.route;
  }

  void add_winner(std::int64_t batch, const std::function<void(Winner&)>& change = nullptr,
                  int architecture = 90) {
    Store store(path_, Access::write);
    store_winner(store, paper_gpu(architecture), small_linear(batch), change);
  }

  std::vector<Miss> misses() const { return Store(path_, Access::read).misses(); }

  TemporaryFolder folder_;
  std::string path_ = folder_.path("tuning.db");
  Script script_;
  std::vector<std::string> warnings_;
  std::vector<int> indices_ = std::vector<int>(std::size_t{16} * 20000, 7);
};

}  // namespace sparsesmith
