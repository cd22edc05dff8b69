#include "runtime/runtime.hpp"

#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "cpu/cpu_device.hpp"
#include "kernels/common/slots.h"
#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// What a scripted GPU is like, and what it has been asked to do.
struct Script {
  std::string compiler = "nvrtc 13.0";
  std::atomic<int> compiles = 0, launches = 0;
  std::vector<std::string> loaded;
  bool waits = false;
};

class ScriptedGpu final : public CpuDevice {
 public:
  explicit ScriptedGpu(Script& script) : CpuDevice(paper_gpu(90)), script_(script) {}

  std::string compiler() override { return script_.compiler; }

  Binary compile(const Kernel&) override {
    if (script_.compiler.empty()) fail(Failure::unavailable, "no usable NVRTC");
    ++script_.compiles;
    return {"sound", script_.compiler};
  }

  std::unique_ptr<Executable> load(const Plan&, const Binaries& binaries) override {
    for (const auto& binary : binaries) script_.loaded.push_back(binary->image);
    return std::make_unique<Counting>(script_);
  }

  std::unique_ptr<Stopwatch> stopwatch() override { return std::make_unique<TenMicroseconds>(); }

 private:
  struct Counting final : Executable {
    explicit Counting(Script& script) : script(script) {}
    void enqueue(const Args&, void*, bool) const override { ++script.launches; }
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

  Route launch(Runtime& runtime, int batch = 600) {
    Call call{.ordinal = 0, .problem = small_linear(batch)};
    call.args.rows = batch;
    call.args.data[slot::indices] = indices_.data();
    runtime.launch(call);
    return runtime.prepare(call, false).choice.route;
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

TEST_F(RuntimeTest, ALiveTimeHasTheChargeForWaitingThatATunedOneHas) {
  for (const bool waits : {false, true}) {
    script_.waits = waits;
    const auto runtime = start(Mode::off);
    launch(*runtime);
    EXPECT_EQ(runtime->activity(0)->second.time_us, 0) << "nothing has been timed yet";
    runtime->set_timing(1);
    launch(*runtime);
    EXPECT_EQ(runtime->activity(0)->second.time_us, waits ? 210 : 10);
  }
}

TEST_F(RuntimeTest, RoutesAreTakenInOrder) {
  add_winner(600, nullptr, 86);
  EXPECT_EQ(launch(*start()), Route::built_in) << "another GPU's winner is never launched";
  add_winner(600, [](Winner& winner) { winner.source = "older"; });
  EXPECT_EQ(launch(*start()), Route::older_source);
  add_winner(100000);
  add_winner(3000);
  EXPECT_EQ(start()->prepare({.ordinal = 0, .problem = small_linear()}, false).reason,
            "the winner of the nearest batch size, 4096");
  EXPECT_EQ(launch(*start()), Route::nearest_batch);
  const auto running = start();
  launch(*running);
  add_winner(600);
  EXPECT_EQ(launch(*running), Route::nearest_batch);
  running->reload();
  EXPECT_EQ(launch(*running), Route::winner);
}

TEST_F(RuntimeTest, AnotherCompilersWinnerIsAMiss) {
  add_winner(600);
  EXPECT_EQ(launch(*start()), Route::winner);
  EXPECT_THAT(misses(), IsEmpty());
  script_.compiler = "nvrtc 13.1";
  EXPECT_EQ(launch(*start()), Route::older_source);
  EXPECT_EQ(misses().size(), 1U);
}

TEST_F(RuntimeTest, ALaterProcessCompilesNothingAndNeedsNoCompiler) {
  launch(*start());
  EXPECT_EQ(script_.compiles.exchange(0), 1);
  launch(*start());
  script_.compiler = "";
  launch(*start());
  EXPECT_EQ(script_.compiles, 0);
  EXPECT_EQ(script_.launches, 3);
  EXPECT_COMPLAINT(launch(*start(Mode::off)), "no usable NVRTC");
}

TEST_F(RuntimeTest, BadConfigsAndDamagedCubinsNeverReachTheDevice) {
  launch(*start());
  sql::Connection(path_, sql::Connection::Mode::write, 0).run("UPDATE cubins SET image = 'damaged'");
  for (const char* config : {"sliced_gather(lanes=1000000)", "evil(); #include <x>", "tile_reduce()", ""}) {
    add_winner(600, [&](Winner& winner) { winner.config = config; });
    EXPECT_EQ(launch(*start()), Route::built_in) << config;
  }
  EXPECT_THAT(script_.loaded, testing::Each("sound"));
  EXPECT_EQ(script_.compiles, 2);
}

TEST_F(RuntimeTest, AThousandBatchSizesFromManyThreadsMakeFewCompilesAndMisses) {
  const auto runtime = start();
  std::vector<std::jthread> threads(4);
  for (int t = 0; t < 4; ++t) {
    threads[static_cast<std::size_t>(t)] = std::jthread([&, t] {
      for (int i = t; i < 1000; i += 4) launch(*runtime, 1 + 16 * i);
    });
  }
  threads.clear();
  EXPECT_EQ(script_.launches, 1000);
  EXPECT_EQ(script_.compiles, 1);
  EXPECT_EQ(script_.loaded.size(), 9U) << "one lookup for each power of two from 64 to 16384";
  EXPECT_EQ(misses().size(), 9U);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("`sparsesmith tune` will now tune exactly that")));
}

TEST_F(RuntimeTest, PreparingReadsNoIndicesAndTheFirstLaunchKeepsASample) {
  const auto runtime = start();
  Call call{.ordinal = 0, .problem = small_linear()};
  call.args.rows = 600;
  runtime->prepare(call, false);
  EXPECT_FALSE(misses().at(0).has_sample);
  launch(*runtime);
  EXPECT_TRUE(misses().at(0).has_sample);
}

TEST_F(RuntimeTest, FrozenAndOffChangeNoByte) {
  for (const Mode mode : {Mode::frozen, Mode::off}) launch(*start(mode));
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
  add_winner(600);
  const std::string before = read_file(path_);
  EXPECT_EQ(launch(*start(Mode::frozen)), Route::winner);
  EXPECT_EQ(launch(*start(Mode::frozen), 5000), Route::nearest_batch);
  EXPECT_EQ(launch(*start(Mode::off)), Route::built_in);
  EXPECT_EQ(read_file(path_), before);
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(RuntimeTest, ABadFileCostsOneWarningAndIsLeftAlone) {
  const auto expect_one_warning = [&](const char* words) {
    const std::string before = read_file(path_);
    const auto runtime = start();
    for (const int batch : {100, 600, 5000}) EXPECT_EQ(launch(*runtime, batch), Route::built_in);
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr(words)));
    EXPECT_EQ(read_file(path_), before);
    std::filesystem::remove(path_);
  };
  const auto connect = [&] { return sql::Connection(path_, sql::Connection::Mode::create, 0); };
  folder_.write("tuning.db", std::string(5000, 'x'));
  expect_one_warning("not a database");
  folder_.write("tuning.db", "x");
  expect_one_warning("not a cache file");
  connect().run("CREATE TABLE photos (id)");
  expect_one_warning("another program's");
  add_winner(600);
  connect().run("PRAGMA user_version = 999");
  expect_one_warning("upgrade sparsesmith");
  add_winner(600);
  const sql::Connection holder = connect();
  holder.run("BEGIN EXCLUSIVE");
  expect_one_warning("locked");
}

TEST_F(RuntimeTest, AFullDiskCostsOneWarningAndWinnersAreStillRead) {
  add_winner(600);
  const std::string before = read_file(path_);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit full{1, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  const auto runtime = start();
  const Route routes[] = {launch(*runtime, 5000), launch(*runtime, 600)};
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(routes, ElementsAre(Route::nearest_batch, Route::winner));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("disk")));
  EXPECT_EQ(read_file(path_), before);
}

TEST(Settings, TheCacheHasAHomeWhateverIsUnset) {
  const auto with = [](std::map<std::string, std::string> variables) {
    return Settings([&](const char* name) {
      return variables.contains(name) ? std::optional(variables[name]) : std::nullopt;
    });
  };
  EXPECT_EQ(with({{"SPARSESMITH_DB", "a.db"}, {"HOME", "/h"}}).db_path, "a.db");
  EXPECT_EQ(with({{"XDG_CACHE_HOME", "/x"}, {"HOME", "/h"}}).db_path, "/x/sparsesmith/tuning.db");
  EXPECT_EQ(with({{"XDG_CACHE_HOME", "relative"}, {"HOME", "/h"}}).db_path,
            "/h/.cache/sparsesmith/tuning.db");
  EXPECT_THAT(with({}).db_path, testing::MatchesRegex("/.*/sparsesmith/tuning.db"));
  EXPECT_EQ(with({{"SPARSESMITH_MODE", "Frozen"}}).mode, Mode::frozen);
  EXPECT_COMPLAINT(with({{"SPARSESMITH_MODE", "fast"}}), "SPARSESMITH_MODE is 'fast'");
}

}  // namespace
}  // namespace sparsesmith
