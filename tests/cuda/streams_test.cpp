#include <thread>

#include "core/checking_args.h"
#include "core/shared_library.hpp"
#include "cuda/driver.hpp"
#include "tests/api/layer.hpp"
#include "tuner/compile_pool.hpp"

namespace sparsesmith {
namespace {

using cuda::check;
using cuda::driver;

class OnTheGpu : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_GPU();
    layer_.emplace(0);
    context_.emplace(0);
  }

  /// Calls a driver function that the library has no use for.
  template <class... T>
  static void call(const char* name, T... arguments) {
    CUresult (*function)(T...) = nullptr;
    SharedLibrary("libcuda.so.1").bind(function, name);
    check(function(arguments...), name);
  }

  CUstream new_stream() const {
    const cuda::Context::Scope scope(*context_);
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    return stream;
  }

  void both_passes() {
    launcher_.forward(layer_->args);
    launcher_.backward(layer_->args);
  }

  /// Keeps the stream busy for a while, and then changes the first index to 5.
  void produce_slowly(CUstream stream) {
    Plan plan;
    plan.steps.push_back({{"hold_stream", {"kernels/common/checking.cuh"}, {}, "HoldArgs"}, {1}});
    ActivityLog no_log;
    hold_ = CompilePool(*layer_->device, 0, no_log).load(plan, {}).executable;
    hold_->launch(HoldArgs{{}, 300'000, nullptr}, stream);
    check(driver().cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(layer_->args.indices), 5, 1, stream),
          "producing");
  }

  std::optional<cuda::Context> context_;
  std::optional<SmallLayer> layer_;
  std::shared_ptr<const Executable> hold_;
  Launcher launcher_ = launcher_without_cache();
};

TEST_F(OnTheGpu, AWarmLaunchQueuesBehindASlowProducerWithoutWaiting) {
  const cuda::Context::Scope scope(*context_);
  auto* stream = new_stream();
  layer_->args.stream = stream;
  both_passes();
  produce_slowly(stream);
  both_passes();
  EXPECT_THROW(call("cuStreamQuery", stream), Error) << "the stream should still be busy";
  EXPECT_THAT(layer_->first_column(layer_->args.out, 2), testing::ElementsAre(6, 6));
}

TEST_F(OnTheGpu, AColdLaunchBehindABusyStreamDoesNotDeadlock) {
  const cuda::Context::Scope scope(*context_);
  auto* stream = new_stream();
  layer_->args.stream = stream;
  produce_slowly(stream);
  both_passes();
  EXPECT_THAT(layer_->first_column(layer_->args.out, 2), testing::ElementsAre(6, 6));
}

TEST_F(OnTheGpu, AGraphCapturedOnAnotherStreamFollowsNewInput) {
  const cuda::Context::Scope scope(*context_);
  layer_->args.stream = new_stream();
  launcher_.forward(layer_->args);  // Backward stays cold, and is prepared during the capture.
  layer_->first_column(layer_->args.out, 1);
  auto* stream = new_stream();
  layer_->args.stream = stream;
  CUgraph graph = nullptr;
  CUgraphExec replayable = nullptr;
  call("cuStreamBeginCapture_v2", stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  both_passes();
  call("cuStreamEndCapture", stream, &graph);
  call("cuGraphInstantiateWithFlags", &replayable, graph, 0ULL);
  call("cuGraphLaunch", replayable, stream);
  layer_->expect_right_results();
  produce_slowly(stream);
  call("cuGraphLaunch", replayable, stream);
  EXPECT_THAT(layer_->first_column(layer_->args.grad_weight, 8),
              testing::ElementsAre(0, 0, 20, 0, 0, 1, 0, 0));
  call("cuGraphExecDestroy", replayable);
  call("cuGraphDestroy", graph);
}

TEST_F(OnTheGpu, TheCallersContextIsLeftAsItWas) {
  const auto current = [] {
    CUcontext context = nullptr;
    driver().cuCtxGetCurrent(&context);
    return context;
  };
  std::thread([&] {
    both_passes();
    EXPECT_EQ(current(), nullptr);
    layer_->expect_right_results();
    // Another device's context where there are two, and otherwise a second one on the same.
    CUcontext other = nullptr;
    call("cuCtxCreate_v2", &other, 0U, static_cast<int>(test_platform().list_gpus().size()) - 1);
    both_passes();
    EXPECT_EQ(current(), other);
    layer_->expect_right_results();
    call("cuCtxDestroy_v2", other);
  }).join();
}

TEST_F(OnTheGpu, TooSmallAWorkspaceIsRefused) {
  SparseLinear args = layer_->args;
  args.rows = 4096;
  args.workspace = args.out;
  args.workspace_bytes = launcher_.prepare(args, SPARSESMITH_BACKWARD).workspace_bytes - 1;
  EXPECT_EQ(sparsesmith_sparse_linear_backward(launcher_.get(), &args), SPARSESMITH_WORKSPACE_TOO_SMALL);
}

}  // namespace
}  // namespace sparsesmith
