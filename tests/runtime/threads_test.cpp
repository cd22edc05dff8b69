// scripts/check_threads also runs these under ThreadSanitizer.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <latch>
#include <numeric>
#include <thread>

#include "core/parallel.hpp"
#include "tests/api/layer.hpp"
#include "tests/runtime/scripted_gpu.hpp"

namespace sparsesmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads(static_cast<std::size_t>(count));
  for (int t = 0; t < count; ++t) threads[static_cast<std::size_t>(t)] = std::jthread(work, t);
}

class Threads : public RuntimeTest {
 protected:
  LinearCall bad_call() {
    LinearCall call = call_of();
    call.args.indices.data = bad_indices_.data();
    return call;
  }

  /// Gives whether the launch was refused for an earlier launch's bad index.
  static bool is_refused(Runtime& runtime, const LinearCall& call) {
    try {
      runtime.launch(call);
      return false;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Failure::bad_index);
      return true;
    }
  }

  std::vector<int> bad_indices_ = std::vector<int>(std::size_t{16} * 600, 777);
};

TEST_F(Threads, AThousandBatchSizesFromManyThreadsMakeFewCompilesAndMisses) {
  const auto runtime = start();
  launch(*runtime, 1);
  on_threads(4, [&](int t) {
    for (int i = t; i < 1000; i += 4) launch(*runtime, 1 + 16 * i);
  });
  EXPECT_EQ(script_.launches, 1001);
  EXPECT_EQ(script_.compiles, 1);
  EXPECT_EQ(script_.loaded.size(), 9U) << "one lookup for each power of two from 64 to 16384";
  EXPECT_EQ(misses().size(), 9U);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("`sparsesmith tune` will now tune exactly that")));
}

TEST_F(Threads, AGpusBadIndexReachesOnlyTheThreadThatLaunchedIt) {
  const auto runtime = start(Mode::off);
  std::array<int, 2> refusals{};
  on_threads(2, [&](int t) {
    for (int i = 0; i < 1000; ++i)
      refusals.at(static_cast<std::size_t>(t)) += is_refused(*runtime, t == 0 ? call_of() : bad_call());
  });
  EXPECT_THAT(refusals, ElementsAre(0, 500));
}

TEST_F(Threads, ABackwardPassOnASharedThreadAnswersToItsForwardPassesThread) {
  const auto runtime = start(Mode::off);
  const auto backward_elsewhere = [&](LinearCall call) {
    std::vector<char> workspace(1 << 22);
    call.problem.direction = Direction::backward;
    call.workspace = workspace.data();
    call.workspace_bytes = std::ssize(workspace);
    return std::async(std::launch::async, [&] { return is_refused(*runtime, call); }).get();
  };
  on_threads(1, [&](int) { EXPECT_FALSE(is_refused(*runtime, call_of())); });
  EXPECT_FALSE(is_refused(*runtime, bad_call()));
  EXPECT_FALSE(backward_elsewhere(call_of()));
  EXPECT_TRUE(backward_elsewhere(bad_call()));
  EXPECT_FALSE(backward_elsewhere(bad_call())) << "the report is made once";
  EXPECT_COMPLAINT(runtime->faults_on(0)->check_own(), "index 777");
}

TEST_F(Threads, ACheckAnswersForThreadsThatDoNotCheckForThemselves) {
  const auto runtime = start(Mode::off);
  on_threads(1, [&](int) { is_refused(*runtime, bad_call()); });
  FaultBoard& faults = *runtime->faults_on(0);
  EXPECT_NO_THROW(faults.check_own());
  EXPECT_COMPLAINT(faults.check(), "index 777");

  std::latch launched(1), checked(1);
  const std::jthread careful([&] {
    faults.check();
    is_refused(*runtime, bad_call());
    launched.count_down();
    checked.wait();
    EXPECT_COMPLAINT(faults.check(), "index 777");
  });
  launched.wait();
  EXPECT_NO_THROW(faults.check());
  checked.count_down();
}

TEST_F(Threads, OneProblemsPreparationBlocksNoOther) {
  const auto runtime = start();
  std::latch compiling(1), others_done(1);
  std::atomic_flag is_held;
  script_.on_compile = [&](const Kernel&) {
    if (is_held.test_and_set()) return;
    compiling.count_down();
    others_done.wait();
  };
  std::jthread slow([&] { launch(*runtime, 600); });
  compiling.wait();
  launch(*runtime, 5000);
  runtime->save_activity();
  runtime->reload();
  EXPECT_EQ(script_.launches, 1);
  others_done.count_down();
  slow.join();
  EXPECT_EQ(script_.launches, 2);
}

TEST(ThreadsInC, OnTheCpuEachCallGetsItsOwnErrorWhileOthersReloadAndTime) {
  const Launcher launcher = launcher_without_cache();
  launcher.set_timing(2);
  on_threads(4, [&](int t) {
    SmallLayer layer(SPARSESMITH_CPU);
    if (t % 2 == 1) layer.args.indices = layer.put(std::vector<int>(8, 100 + t));
    for (int i = 0; i < 300; ++i) {
      const sparsesmith_status status = sparsesmith_sparse_linear_forward(launcher.get(), &layer.args);
      ASSERT_EQ(status, t % 2 == 1 ? SPARSESMITH_BAD_INDEX : SPARSESMITH_OK);
      if (t % 2 == 1) {
        ASSERT_THAT(sparsesmith_last_error(), HasSubstr(text("index {}", 100 + t)));
      }
      if (t == 0 && i % 10 == 0) launcher.reload();
      if (t == 2 && i % 10 == 0) launcher.activity();
    }
  });
}

TEST(ThreadsInC, AChildForkedWhileAnotherThreadMeetsNewShapesCanUseTheRuntime) {
  const TemporaryFolder folder;
  const std::string path = folder.path("tuning.db");
  Options options;
  options.db_path = path.c_str();
  options.mode = SPARSESMITH_MODE_CACHED;
  const Launcher launcher(options);
  const std::jthread busy([&](const std::stop_token& stop) {
    SmallLayer layer(SPARSESMITH_CPU);
    for (; !stop.stop_requested(); ++layer.args.inputs) launcher.forward(layer.args);
  });
  SmallLayer layer(SPARSESMITH_CPU);
  layer.args.max_active = 2;
  for (int attempt = 0; attempt < 15; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      layer.args.inputs += attempt;
      _exit(sparsesmith_sparse_linear_forward(launcher.get(), &layer.args));
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "attempt " << attempt;
  }
}

TEST(ThreadsInLoops, AnExceptionInAnyTaskReachesTheCallerAndThePoolGoesOn) {
  for (std::int64_t failing = 0; failing < 40; ++failing) {
    EXPECT_THROW(parallel_for(40, 4,
                              [&](std::int64_t task) {
                                if (task >= failing) throw std::bad_alloc();
                              }),
                 std::bad_alloc);
  }
  std::atomic<int> runs = 0;
  parallel_for(40, 4, [&](std::int64_t) { ++runs; });
  EXPECT_EQ(runs, 40);
}

TEST_F(Threads, LookupsPrefetchesAndRerankingsShareATableOnDisk) {
  constexpr int rows = 4000, batch = 500;
  std::vector<float> weight(rows);
  std::iota(weight.begin(), weight.end(), 0.0F);
  const TemporaryFolder folder;
  const std::string path =
      folder.write("rows", std::string(reinterpret_cast<const char*>(weight.data()), sizeof(float) * rows));
  Options options;
  options.mode = SPARSESMITH_MODE_OFF;
  const Launcher launcher(options);
  Embedding shape;
  shape.device = SPARSESMITH_CPU;
  shape.inputs = rows;
  shape.width = 1;
  const auto table = ServingTable::from_file(launcher, shape, path.c_str(), 0, 2000, 4000);
  on_threads(4, [&](int t) {
    Random random(static_cast<std::uint64_t>(t));
    std::vector<int> indices(batch);
    std::vector<float> out(batch);
    Embedding lookup = shape;
    lookup.rows = batch;
    lookup.indices = indices.data();
    lookup.out = out.data();
    for (int i = 0; i < 50; ++i) {
      for (int& index : indices) index = static_cast<int>(random.below(rows));
      if (random.below(4) > 0) table.prefetch(lookup);
      if (random.below(8) == 0) table.rerank();
      if (random.below(8) == 0) continue;
      table.lookup(lookup);
      EXPECT_TRUE(std::ranges::equal(out, indices, {}, [](float value) { return static_cast<int>(value); }));
    }
  });
}

}  // namespace
}  // namespace sparsesmith
