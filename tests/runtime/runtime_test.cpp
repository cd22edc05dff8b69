#include <sys/resource.h>

#include <csignal>

#include "tests/runtime/scripted_gpu.hpp"

namespace sparsesmith {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST_F(RuntimeTest, ALiveTimeIsWhatWasMeasuredWhetherOrNotThePlanWaits) {
  for (const bool waits : {false, true}) {
    script_.waits = waits;
    const auto runtime = start(Mode::off);
    launch(*runtime);
    EXPECT_EQ(runtime->activity(0)->live_timing().time_us, 0) << "nothing has been timed yet";
    runtime->set_timing(1);
    launch(*runtime);
    EXPECT_EQ(runtime->activity(0)->live_timing().time_us, 10);
  }
}

TEST_F(RuntimeTest, RoutesAreTakenInOrder) {
  add_winner(600, nullptr, 86);
  EXPECT_EQ(launch(*start()), Route::built_in) << "another GPU's winner is never launched";
  add_winner(600, [](Winner& winner) { winner.source = "older"; });
  EXPECT_EQ(launch(*start()), Route::older_source);
  add_winner(500);
  EXPECT_EQ(start()->prepare(LinearCall{.ordinal = 0, .problem = small_linear()}, false)->choice.reason(),
            "the winner of the nearest batch size, 512");
  EXPECT_EQ(launch(*start()), Route::nearest_batch);
  const auto running = start();
  launch(*running);
  add_winner(600);
  EXPECT_EQ(launch(*running), Route::nearest_batch);
  running->reload();
  EXPECT_EQ(launch(*running), Route::winner);
}

TEST_F(RuntimeTest, ARefreshTakesUpOnlyWinnersThatChangeWhatRunsAndNoneWhenFrozen) {
  const auto running = start(), frozen = start(Mode::frozen);
  for (Runtime* runtime : {running.get(), frozen.get()}) EXPECT_EQ(launch(*runtime), Route::built_in);
  add_winner(20000);
  EXPECT_FALSE(running->refresh());
  add_winner(600);
  EXPECT_EQ(launch(*running), Route::built_in);
  EXPECT_TRUE(running->refresh());
  EXPECT_EQ(launch(*running), Route::winner);
  EXPECT_FALSE(running->refresh());
  EXPECT_FALSE(frozen->refresh());
  EXPECT_EQ(launch(*frozen), Route::built_in);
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

TEST_F(RuntimeTest, PreparingReadsNoIndicesAndTheFirstLaunchKeepsASample) {
  const auto runtime = start();
  LinearCall call{.ordinal = 0, .problem = small_linear()};
  call.args.rows = 600;
  runtime->prepare(call, false);
  EXPECT_FALSE(misses().at(0).has_sample);
  launch(*runtime);
  EXPECT_TRUE(misses().at(0).has_sample);
}

TEST_F(RuntimeTest, OfManyRowLengthsOnlyTheFirstAndThoseThatRecurAreNoted) {
  const auto runtime = start();
  for (int length = 1; length <= 20; ++length) {
    LinearCall call = call_of();
    call.problem = problem_of(text("op=sparse-linear inputs=1000 width=64 max_active={}", length), 600);
    for (int launches = 0; launches < (length == 9 ? 17 : 16); ++launches) runtime->launch(call);
  }
  ASSERT_EQ(misses().size(), 5U);
  EXPECT_TRUE(std::ranges::all_of(misses(), &Miss::has_sample));
}

TEST_F(RuntimeTest, FrozenAndOffChangeNoByte) {
  for (const Mode mode : {Mode::frozen, Mode::off}) launch(*start(mode));
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
  add_winner(600);
  const std::string before = read_file(path_);
  EXPECT_EQ(launch(*start(Mode::frozen)), Route::winner);
  EXPECT_EQ(launch(*start(Mode::frozen), 2000), Route::nearest_batch);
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
  const Route routes[] = {launch(*runtime, 2000), launch(*runtime, 600)};
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(routes, ElementsAre(Route::nearest_batch, Route::winner));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("disk")));
  EXPECT_EQ(read_file(path_), before);
}

TEST_F(RuntimeTest, AWinnerStandsInOnlyForTheNextLargerBucket) {
  for (const bool is_stale : {false, true}) {
    add_winner(1000, [&](Winner& winner) { winner.source += is_stale ? " older" : ""; });
    const auto runtime = start();
    for (const int batch : {1, 64, 512, 2049, 20000})
      EXPECT_EQ(launch(*runtime, batch), Route::built_in) << batch;
    for (const int batch : {1025, 2048})
      EXPECT_EQ(launch(*runtime, batch), is_stale ? Route::older_source : Route::nearest_batch);
  }
}

TEST_F(RuntimeTest, AWinnerDoesNotStandInWhereTheDefaultChanges) {
  const auto default_at = [](std::int64_t batch) {
    return test_platform().catalog(small_linear(batch).facing(Direction::backward), paper_gpu(90));
  };
  ASSERT_NE(default_at(512).guesses().front().config, default_at(1024).guesses().front().config);
  Store store(path_, Access::write);
  const Winner winner = store_winner(store, paper_gpu(90), default_at(512).target().problem);
  EXPECT_TRUE(may_serve(winner, default_at(512)));
  EXPECT_FALSE(may_serve(winner, default_at(1024)));
}

TEST_F(RuntimeTest, EachFallbackIsSaidOnceInEveryModeThatReadsTheCache) {
  const std::pair<std::function<void(Winner&)>, const char*> cases[] = {
      {[](Winner& winner) { winner.source = "older"; }, "due, and until then the route is older-source"},
      {[](Winner& winner) { winner.config = "former_gather(rows=1)"; },
       "due, and until then the route is default"},
      {[](Winner& winner) { winner.config = "sliced_gather(rows=1)"; },
       "due, and until then the route is default"},
      {[](Winner& winner) { winner.run.device = "cuda: another card"; }, "is not tuned"}};
  for (const auto& [change, words] : cases) {
    for (const Mode mode : {Mode::cached, Mode::frozen}) {
      std::filesystem::remove(path_);
      for (const int batch : {600, 5000}) add_winner(batch, change);
      const auto runtime = start(mode);
      for (const int batch : {600, 5000, 600}) {
        launch(*runtime, batch);
        runtime->reload();
      }
      EXPECT_THAT(warnings_, ElementsAre(HasSubstr(words))) << name_of(mode);
    }
  }
}

TEST_F(RuntimeTest, KernelsThatCannotBeLoadedAreSaidOnce) {
  script_.on_compile = [](const Kernel& kernel) {
    if (kernel.name == "sliced_gather") fail(Failure::unavailable, "a library is missing");
  };
  const auto runtime = start(Mode::off);
  for (const int batch : {100, 600}) runtime->prepare(call_of(batch), false);
  EXPECT_THAT(warnings_,
              ElementsAre(testing::AllOf(HasSubstr("a library is missing"), HasSubstr("runs instead"))));
}

TEST_F(RuntimeTest, AWorkspaceOfOnlyTheLimitGetsAPlanThatFits) {
  constexpr int batch = 2048, limit = 16 * (batch * 16 + 4000) + 4096;
  LinearCall call = call_of(batch);
  call.problem = problem_of("op=sparse-linear inputs=4000 width=256 max_active=16 dtype=bfloat16", batch)
                     .facing(Direction::backward);
  const auto runtime = start();
  const PreparedPointer usual = runtime->prepare(call, false);
  const std::int64_t wanted = usual->workspace_bytes(call.args);
  ASSERT_GT(wanted, limit);
  std::vector<char> workspace(static_cast<std::size_t>(wanted));
  call.workspace = workspace.data();

  call.workspace_bytes = limit;
  runtime->launch(call);
  const int compiles = script_.compiles;
  runtime->launch(call);
  EXPECT_EQ(script_.compiles, compiles);
  EXPECT_LE(runtime->activity(1)->workspace_bytes(call.args), limit);
  EXPECT_EQ(runtime->activity(1)->live_timing().launches, 2);

  call.workspace_bytes = wanted;
  runtime->launch(call);
  EXPECT_EQ(usual->live_timing().launches, 1);
  call.workspace_bytes = limit - 1;
  EXPECT_COMPLAINT(runtime->launch(call), text("this launch needs {}", wanted));
}

TEST_F(RuntimeTest, ReloadingKeepsNothingMore) {
  const auto runtime = start();
  for (int i = 0; i < 20; ++i) {
    launch(*runtime);
    runtime->reload();
  }
  EXPECT_EQ(script_.loaded.size(), 1U);
  EXPECT_EQ(runtime->activity(0)->live_timing().launches, 20);
  EXPECT_EQ(runtime->activity(1), nullptr);
}

TEST(Runtime, TheOldestOfTooManyShapesIsForgottenButItsTextsLast) {
  Settings settings;
  settings.mode = Mode::off;
  Runtime runtime(settings, test_platform());
  const auto prepare = [&](std::size_t inputs) {
    LinearCall call{.problem = small_linear(600, static_cast<std::int64_t>(inputs))};
    return runtime.prepare(call, false);
  };
  const std::weak_ptr<const Prepared> first = prepare(1);
  const char* key = first.lock()->texts.key;
  for (std::size_t inputs = 2; inputs <= most_prepared + 1; ++inputs) prepare(inputs);
  EXPECT_TRUE(first.expired());
  EXPECT_EQ(runtime.activity(most_prepared), nullptr);
  EXPECT_THAT(key, HasSubstr("inputs=1 "));
  EXPECT_EQ(prepare(1)->texts.key, key);
}

}  // namespace
}  // namespace sparsesmith
