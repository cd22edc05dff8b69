#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/records.hpp"
#include "workload/sample.hpp"

namespace sparsesmith {
namespace {

using testing::IsEmpty;

class StoreTest : public testing::Test {
 protected:
  sql::Connection raw() const { return {path_, sql::Connection::Mode::create, 1000}; }

  /// Runs `work` in a child process, which exits with 1 if it throws.
  static pid_t spawn(const std::function<void()>& work) {
    const pid_t pid = fork();
    if (pid != 0) return pid;
    try {
      work();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      _exit(1);
    }
    _exit(0);
  }

  static int status_of(pid_t pid) {
    int status = 0;
    waitpid(pid, &status, 0);
    return status;
  }

  TemporaryFolder folder_;
  std::string path_ = folder_.path("tuning.db");
  DeviceInfo gpu_ = paper_gpu(90);
};

TEST_F(StoreTest, ACacheOfTheFirstFormatOpensWhole) {
  raw().run_script(read_file(source_path("tests/db/format-1.sql")));
  for (const Access access : {Access::read, Access::write}) {
    const Store store(path_, access);
    EXPECT_THAT(store.integrity_problems(), IsEmpty());
    EXPECT_EQ(store.trial_count(), 28);
    EXPECT_EQ(store.live().size(), 1U);
    const std::vector<Winner> winners = store.winners();
    ASSERT_EQ(winners.size(), 4U);
    EXPECT_EQ(winners[0].run.label, "first");
    EXPECT_THAT(winners[0].run.problem.key(), testing::HasSubstr("pooling=sum"));
    EXPECT_THAT(winners[3].run.problem.key(), testing::HasSubstr(" tables=20,30/5 "));
    for (const Winner& winner : winners)
      EXPECT_EQ(store.winners_like(winner.run.device, winner.run.problem).size(), 1U);
    const Miss miss = store.misses().at(0);
    EXPECT_TRUE(miss.has_sample);
    EXPECT_THAT(unpack_rows(store.sample_of(miss.device, miss.problem)).entries(),
                testing::ElementsAre(1, 2));
    EXPECT_EQ(raw().scalar("PRAGMA user_version"), access == Access::write ? 2 : 1);
  }
}

TEST_F(StoreTest, WhatIsWrittenComesBack) {
  const Trial failed{"f(a=1)",           "print", Verdict::compile_error, {1.5, 0.25, 3},
                     {40, 8, 1024, 0.5}, 2.5,     "line 1\nit's \"bad\""};
  Winner written;
  {
    Store store(path_, Access::write);
    written = store_winner(store, gpu_, small_linear(),
                           [](Winner& w) { w.run.label = "'); DROP TABLE runs; --", w.run.seed = ~0ULL; });
    store.add_trial(written.run.id, failed);
  }
  const Store store(path_, Access::frozen);
  const Winner winner = store.winners_like(gpu_.key(), small_linear(70000)).at(0);
  EXPECT_EQ(std::tie(winner.config, winner.source, winner.run.problem, winner.run.label, winner.run.seed,
                     winner.yardstick_us),
            std::tie(written.config, written.source, written.run.problem, written.run.label, written.run.seed,
                     written.yardstick_us));
  EXPECT_EQ(device_of(winner.run).key(), gpu_.key());
  const Trial trial = store.trials(winner.run.id).at(1);
  EXPECT_EQ(
      std::tie(trial.verdict, trial.timing.spread, trial.resources.shared_bytes, trial.elapsed_s, trial.log),
      std::tie(failed.verdict, failed.timing.spread, failed.resources.shared_bytes, failed.elapsed_s,
               failed.log));
  EXPECT_THAT(store.winners_like(paper_gpu(86).key(), small_linear()), IsEmpty());
}

TEST_F(StoreTest, ADamagedCubinIsNeverHandedOut) {
  Store store(path_, Access::write);
  store.put_binary("print", 90, {std::string("cu\0bin", 6), "nvrtc 13.0"});
  EXPECT_EQ(store.binaries("print", 90).at(0).image.size(), 6U);
  EXPECT_THAT(store.binaries("print", 86), IsEmpty());
  raw().run("UPDATE cubins SET image = x'00'");
  EXPECT_THAT(store.binaries("print", 90), IsEmpty());
}

TEST_F(StoreTest, TheNewestAndTheCostliestMissesAreKept) {
  Store store(path_, Access::write);
  Miss costly{
      .device = "gpu", .problem = small_linear(600, 9999), .batch = 600, .launches = 3, .cost_us = 50};
  EXPECT_TRUE(store.note_miss(costly).is_new);
  store.add_cost(costly);
  store.add_cost(costly);
  store.atomically([&] {
    for (int inputs = 1; inputs <= Store::most_misses + 5; ++inputs)
      store.note_miss({"gpu", small_linear(600, inputs), 600});
  });
  const std::vector<Miss> misses = store.misses();
  EXPECT_EQ(std::ssize(misses), Store::most_misses + 1);
  EXPECT_EQ(std::tuple(misses[0].problem, misses[0].launches, misses[0].cost_us),
            std::tuple(costly.problem, 6, 100));
  EXPECT_EQ(misses[1].problem, small_linear(600, 6));
  costly.batch = 550;
  EXPECT_EQ(store.note_miss(costly).batch, 600);
}

TEST_F(StoreTest, SamplesAreBoundedAndOutliveOnlyAMissThatGotAWinner) {
  Store store(path_, Access::write);
  const std::string gpu = gpu_.key();
  const auto sample = [&](int inputs) { return store.sample_of(gpu, small_linear(600, inputs)); };
  for (const int inputs : {1, 2, 3}) store.note_miss({gpu, small_linear(600, inputs), 600});
  for (const auto& [inputs, bytes] :
       {std::pair{4, "orphan"}, {1, "a"}, {2, "the largest"}, {3, "bc"}, {1, "d"}})
    store.put_sample(gpu, small_linear(600, inputs), bytes, false, 12);
  EXPECT_THAT((std::vector{sample(1), sample(2), sample(3), sample(4)}),
              testing::ElementsAre("d", "", "bc", ""));
  store_winner(store, gpu_, small_linear(600, 1));
  for (const int inputs : {1, 3}) store.forget_miss(gpu, small_linear(600, inputs));
  store.remove_unused_samples();
  EXPECT_THAT((std::vector{sample(1), sample(3)}), testing::ElementsAre("d", ""));
}

TEST_F(StoreTest, MigrationsKeepTheRowsAndAreAtomic) {
  {
    Store store(path_, Access::write);
    store_winner(store, gpu_, small_linear());
  }
  const std::string before = read_file(path_);
  Migrations later = cache_migrations();
  later.emplace_back("ALTER TABLE trials ADD COLUMN note TEXT NOT NULL DEFAULT 'new'");
  const std::string count = "SELECT count(*) FROM trials WHERE note = 'new'";
  EXPECT_EQ(open_cache(path_, Access::frozen, 0, Reading::everything, later).scalar(count), 1);
  Migrations broken = later;
  broken.emplace_back("not SQL");
  EXPECT_THROW(open_cache(path_, Access::write, 0, Reading::everything, broken), Error);
  EXPECT_EQ(read_file(path_), before);

  EXPECT_EQ(open_cache(path_, Access::write, 0, Reading::everything, later).scalar(count), 1);
  EXPECT_COMPLAINT(Store(path_, Access::write), "upgrade sparsesmith");
}

TEST_F(StoreTest, SixteenProcessesCreateAndWriteOneFile) {
  constexpr int writers = 16, rows = 10;
  std::vector<pid_t> children(writers);
  for (int i = 0; i < writers; ++i) {
    children[static_cast<std::size_t>(i)] = spawn([&] {
      Store store(path_, Access::write);
      const Winner winner = store_winner(store, gpu_, small_linear(64 << i));
      for (int row = 1; row < rows; ++row) store.add_trial(winner.run.id, {});
    });
  }
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  const Store store(path_, Access::read);
  EXPECT_EQ(std::ssize(store.winners()), writers);
  EXPECT_EQ(store.trial_count(), writers * rows);
  EXPECT_THAT(store.integrity_problems(), IsEmpty());
}

TEST_F(StoreTest, EveryCommittedRowSurvivesAKill) {
  Random random(1);
  std::int64_t committed = 0;
  for (int round = 0; round < 12; ++round) {
    int ends[2];
    ASSERT_EQ(pipe(ends), 0);
    const pid_t writer = spawn([&] {
      Store store(path_, Access::write);
      sparsesmith::Run run{.problem = small_linear()};
      store.begin_run(run);
      do {
        store.add_trial(run.id, {.log = std::string(4000, 'x')});
      } while (write(ends[1], "+", 1) == 1);
    });
    close(ends[1]);
    char sign = 0;
    committed += read(ends[0], &sign, 1);
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(20000)));
    kill(writer, SIGKILL);
    EXPECT_TRUE(WIFSIGNALED(status_of(writer)));
    while (read(ends[0], &sign, 1) == 1) ++committed;
    close(ends[0]);
    const Store store(path_, Access::read);
    EXPECT_GE(store.trial_count(), committed);
    EXPECT_THAT(store.integrity_problems(), IsEmpty());
    committed = store.trial_count();
  }
}

TEST_F(StoreTest, AReaderSeesPastAKilledWritersJournalAndChangesNeitherFile) {
  Store writable(path_, Access::write);
  store_winner(writable, gpu_, small_linear());
  status_of(spawn([&] {
    const sql::Connection writer = raw();
    writer.run_script(
        "PRAGMA cache_size = 1; BEGIN; DELETE FROM winners; CREATE TABLE filler AS SELECT zeroblob(1 << 20)");
    _exit(0);
  }));
  const auto files = [&] { return read_file(path_) + read_file(path_ + "-journal"); };
  const std::string before = files();
  const Store reader(path_, Access::frozen);
  EXPECT_EQ(reader.winners().size(), 1U);
  EXPECT_THAT(reader.integrity_problems(), IsEmpty());
  EXPECT_TRUE(files() == before);
  // The reader holds no lock that stops the real rollback, and it follows later writes.
  store_winner(writable, gpu_, small_linear(64));
  EXPECT_EQ(reader.winners().size(), 2U);
}

TEST_F(StoreTest, LaunchesReadAnOlderFormatWithoutCopyingIt) {
  raw().run_script(read_file(source_path("tests/db/format-1.sql")));
  EXPECT_EQ(open_cache(path_, Access::frozen, 0, Reading::for_launches).scalar("PRAGMA user_version"), 1);
  const Store store(path_, Access::frozen, 0, Reading::for_launches), migrated(path_, Access::frozen);
  EXPECT_EQ(store.winners_stamp(), migrated.winners_stamp());
  for (const Winner& winner : migrated.winners())
    EXPECT_EQ(store.winners_like(winner.run.device, winner.run.problem).at(0).config, winner.config);
  EXPECT_THAT(store.binaries("none", 90), IsEmpty());
}

TEST_F(StoreTest, ALookupReadsAnIndexAndNoTrials) {
  const Store store(path_, Access::write);
  const sql::Connection connection = raw();
  connection.run("DROP TABLE trials");
  EXPECT_THAT(store.winners_like(gpu_.key(), small_linear()), IsEmpty());
  auto plan = connection.query("EXPLAIN QUERY PLAN SELECT * FROM winners WHERE device = 'd' AND shape = 's'");
  ASSERT_TRUE(plan.next());
  EXPECT_THAT(plan.bytes(3), testing::HasSubstr("USING INDEX"));
}

}  // namespace
}  // namespace sparsesmith
