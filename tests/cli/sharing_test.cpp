// db export, db import, shared caches and compare.
#include <gmock/gmock.h>

#include <cerrno>
#include <filesystem>

#include "core/registry.hpp"
#include "core/text.hpp"
#include "report/json.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/program.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;
using testing::Not;
using Change = std::function<void(Winner&)>;

class Sharing : public ProgramTest {
 protected:
  static void add(const std::string& path, const Change& change = nullptr, std::int64_t batch = 600) {
    Store store(path, Access::write);
    for (const Direction direction : both_directions)
      store_winner(store, paper_gpu(90), small_linear(batch).facing(direction), change);
  }

  std::string other_ = folder_.path("other.db"), export_ = folder_.path("export.db");
};

TEST_F(Sharing, WithoutLocksExportsWorkAndAWriterNamesTheCause) {
  add(db_);
  const std::string lustre = folder_.path("lustre"), shared = lustre + "/tuned.db";
  std::filesystem::create_directory(lustre);
  for (const int error : {ENOSYS, ENOLCK, EOPNOTSUPP}) {
    const Words no_locks{"LD_PRELOAD=" + built("tests/libno_locks.so"), "NO_LOCKS_IN=" + lustre,
                         text("NO_LOCKS_ERRNO={}", error)};
    EXPECT_THAT(sparsesmith({"db", "export", shared}, no_locks).out, HasSubstr("2 winners exported"));
    for (const std::string& files : {shared, other_ + ":" + shared})
      EXPECT_EQ(sparsesmith({"db", "export", export_, "--db", files}, no_locks).out,
                export_ + ": 2 winners exported\n");
    EXPECT_EQ(sparsesmith({"db", "import", shared, "--db", folder_.path("new.db")}, no_locks).status, 0);
    const Outcome tuned = sparsesmith(Words{"tune", "--db", shared} + small_problem(), no_locks);
    EXPECT_EQ(tuned.status, 1);
    EXPECT_THAT(tuned.err, HasSubstr("its file system has no locks"));
  }
}

TEST_F(Sharing, AnExportHasWinnersAndTrialsButNoBinariesOrBatches) {
  add(db_, [](Winner& w) { w.run.label = "superseded"; });
  add(db_);
  {
    Store store(db_, Access::write);
    store.put_binary("source", 90, {"secret cubin", "nvrtc"});
    store.note_miss({"gpu", small_linear(), 600});
    store.put_sample("gpu", small_linear(), "secret batch", false);
  }
  for (int round = 0; round < 2; ++round) ASSERT_EQ(sparsesmith({"db", "export", export_}).status, 0);
  const std::string bytes = read_file(export_);
  EXPECT_THAT(bytes, Not(testing::AnyOf(HasSubstr("secret"), HasSubstr("superseded"))));
  std::filesystem::permissions(export_, std::filesystem::perms::owner_read);
  EXPECT_THAT(sparsesmith({"db", "list", "--db", export_}).out, HasSubstr("2 winners, 2 trials, 0 misses"));
  EXPECT_EQ(sparsesmith({"db", "check", "--db", export_}).status, 0);
  EXPECT_EQ(read_file(export_), bytes);
}

TEST_F(Sharing, AnExportWritesOverNothingButAnExport) {
  EXPECT_EQ(sparsesmith({"db", "export", export_}).status, 1) << "there is nothing to export";
  EXPECT_FALSE(std::filesystem::exists(export_));
  add(db_);
  add(other_);
  ASSERT_EQ(sparsesmith({"db", "export", export_}).status, 0);
  add(export_, nullptr, 5000);
  for (const std::string& path : {db_, other_, export_, folder_.write("notes.txt", "mine")}) {
    const std::string before = read_file(path);
    EXPECT_EQ(sparsesmith({"db", "export", path}).status, 2) << path;
    EXPECT_EQ(read_file(path), before);
  }
}

TEST_F(Sharing, ImportKeepsTheBetterFoundedAndRepeatingItChangesNothing) {
  const std::vector<std::tuple<const char*, Change, Change>> better_and_worse{
      {"current", nullptr, [](Winner& w) { w.source = "older", w.run.real_sample = true; }},
      {"real", [](Winner& w) { w.run.real_sample = true, w.run.workload = "sample:1"; },
       [](Winner& w) { w.timing.time_us = 50; }},
      {"clean", nullptr, [](Winner& w) { w.noise = "busy", w.timing.time_us = 50; }},
      {"faster", [](Winner& w) { w.timing.time_us = 90; }, nullptr}};
  for (const auto& [why, better, worse] : better_and_worse) {
    for (const bool incoming : {false, true}) {
      for (const std::string& path : {db_, other_}) std::filesystem::remove(path);
      add(db_, incoming ? worse : better);
      add(other_, incoming ? better : worse);
      const std::string uid = Store(incoming ? other_ : db_, Access::read).winners().back().run.uid;
      EXPECT_THAT(sparsesmith({"db", "import", other_}).out, HasSubstr(incoming ? "1 replaced" : "1 kept"))
          << why;
      const std::string bytes = read_file(db_);
      EXPECT_THAT(sparsesmith({"db", "import", other_}).out, HasSubstr("1 kept"));
      EXPECT_EQ(read_file(db_), bytes);
      const Store store(db_, Access::read);
      EXPECT_EQ(store.winners().back().run.uid, uid) << why;
      EXPECT_EQ(store.trials(store.winners().back().run.id).size(), 1U);
    }
  }
}

TEST_F(Sharing, ImportTakesNoBinaryAndNoDamagedConfig) {
  add(other_);
  add(
      other_,
      [](Winner& w) {
        w.config = w.run.problem.direction == Direction::forward ? w.config : "tile_reduce(tile=";
      },
      5000);
  Store(other_, Access::write).put_binary("source", 90, {"cubin", "nvrtc"});
  const Outcome outcome = sparsesmith({"db", "import", other_});
  EXPECT_THAT(outcome.out, HasSubstr("1 problems added"));
  EXPECT_THAT(outcome.err, HasSubstr("tile_reduce(tile="));
  EXPECT_EQ(Store(db_, Access::read).winners().size(), 2U) << "a pair moves whole or not at all";
  EXPECT_THAT(Store(db_, Access::read).binaries("source", 90), testing::IsEmpty());
}

TEST_F(Sharing, AWinnerThatIsNoLongerLegalIsKeptAsStaleUntilATuneReplacesIt) {
  ASSERT_EQ(sparsesmith(Words{"tune"} + small_problem()).status, 0);
  const sql::Connection file(db_, sql::Connection::Mode::write, 0);
  file.run("UPDATE winners SET config = 'cpu_slices(former=1)'");
  file.run("UPDATE runs SET real_sample = 1");
  for (const Words& arguments : {Words{"db", "check"}, Words{"db", "prune"}, Words{"db", "export", export_},
                                 Words{"db", "import", export_, "--db", other_}})
    EXPECT_EQ(sparsesmith(arguments).status, 0) << arguments[1];
  for (const std::string& path : {db_, export_, other_}) {
    const Json results =
        Json::parse(sparsesmith({"report", "--format", "json", "--db", path}).out)["results"];
    ASSERT_EQ(results.size(), 2U) << path;
    for (const Json& result : results) {
      EXPECT_EQ(result["winner"]["config"], "cpu_slices(former=1)");
      EXPECT_EQ(result["winner"]["stale"], true);
    }
  }
  EXPECT_EQ(sparsesmith({"report", "--format", "html"}).status, 0);
  EXPECT_EQ(sparsesmith({"tune", "--device", "cpu"}).status, 0);
  EXPECT_THAT(sparsesmith({"db", "import", export_}).out, HasSubstr("0 replaced"));
  EXPECT_THAT(sparsesmith({"db", "list"}).out, testing::Not(HasSubstr("former")));
}

TEST_F(Sharing, AHeldGpusWinnersAndAWholeOnesStayCurrentWhateverLimitsTheReaderHas) {
  std::vector<std::string> cubins;
  for (const DeviceInfo& gpu : {paper_gpu(90), paper_gpu(90).held_to(75)}) {
    const Sources& sources = gpu.is_held() ? portable_sources() : kernel_sources();
    const Plan plan = test_platform().catalog(small_linear(), gpu).guesses().front().plan;
    Store store(db_, Access::write);
    store_winner(store, gpu, small_linear(), [&](Winner& w) { w.source = sources.fingerprint(plan); });
    store.put_binary(cubins.emplace_back(sources.fingerprint(plan.steps[0].kernel)), 90,
                     {"cubin", "nvrtc 13.0"});
  }
  sql::Connection(db_, sql::Connection::Mode::write, 0).run("UPDATE cubins SET saved_at = 0");
  for (const Words& limits : {Words{}, Words{"SPARSESMITH_LIMITS=sm_75"}}) {
    const Json results = Json::parse(sparsesmith({"report", "--format", "json"}, limits).out)["results"];
    ASSERT_EQ(results.size(), 2U);
    for (const Json& result : results) EXPECT_EQ(result["winner"]["stale"], false) << result["device"];
    EXPECT_THAT(sparsesmith({"source"}, limits).out, HasSubstr("its winner, tuned on"));
    EXPECT_EQ(sparsesmith({"db", "prune"}, limits).status, 0);
    for (const std::string& cubin : cubins)
      EXPECT_EQ(Store(db_, Access::read).binaries(cubin, 90).size(), 1U);
  }
}

TEST_F(Sharing, AnImportThatFailsLeavesTheCacheAsItWas) {
  add(db_);
  for (const std::int64_t batch : {100, 5000, 70000}) add(other_, nullptr, batch);
  {
    Store source(other_, Access::write);
    source.atomically([&] {
      for (int i = 0; i < 500; ++i) source.add_trial(6, {.config = "a()", .log = std::string(4000, 'x')});
    });
  }
  const std::string before = read_file(db_);
  for (const std::string& bad : {folder_.path("absent.db"), folder_.write("text.db", "no database at all")})
    EXPECT_EQ(sparsesmith({"db", "import", bad}).status, 2);
  EXPECT_EQ(run({"/bin/sh", "-c", "trap '' XFSZ; ulimit -f 1000; exec \"$0\" db import \"$1\"",
                 built("sparsesmith"), other_})
                .status,
            1);
  EXPECT_EQ(Store(db_, Access::read).winners().size(), 2U);
  EXPECT_EQ(read_file(db_), before);
}

TEST_F(Sharing, ASharedFileServesLaunchesAndTunesAndIsNeverWritten) {
  const Words train{built("examples/sparse_layer"), "cpu"};
  run(train);
  ASSERT_EQ(sparsesmith({"tune", "--device", "cpu", "--budget", "1s"}).status, 0);
  ASSERT_EQ(sparsesmith({"db", "export", export_}).status, 0);
  const std::string bytes = read_file(export_),
                    garbage = folder_.write("garbage.db", "garbage, and more garbage");
  for (const std::string& first : {other_, garbage}) {
    const Outcome outcome =
        run(train, {"SPARSESMITH_DB=" + first + ':' + folder_.path("absent.db") + ':' + export_});
    EXPECT_THAT(outcome.out, testing::ContainsRegex("its winner(.|\n)*its winner"));
    EXPECT_THAT(outcome.err, HasSubstr("absent.db"));
  }
  const Words list{"SPARSESMITH_DB=" + other_ + ':' + export_};
  const Words same{"tune", "--device",     "cpu", "--budget", "1s",  "--inputs",     "768",         "--width",
                   "64",   "--max-active", "32",  "--batch",  "512", "--activation", "clipped-relu"};
  EXPECT_THAT(sparsesmith(same, list).out, HasSubstr("Already tuned"));
  EXPECT_THAT(sparsesmith({"report", "--format", "csv"}, list).out, HasSubstr("cpu_slices"));
  ASSERT_EQ(sparsesmith(Words{"tune"} + small_problem(), list).status, 0);
  EXPECT_EQ(Store(other_, Access::read).winners().size(), 2U);
  EXPECT_THAT(sparsesmith({"db", "list"}, list).out, HasSubstr("4 winners"));
  EXPECT_EQ(read_file(export_), bytes);
}

TEST_F(Sharing, CompareMarksOnlyChangesBeyondNoise) {
  const std::vector<std::pair<Change, const char*>> cases{
      {[](Winner& w) { w.timing.time_us = 102; }, "same"},
      {[](Winner& w) { w.timing = {110, 0.4, 8}; }, "same"},
      {[](Winner& w) { w.timing.time_us = 80; }, "faster"},
      {[](Winner& w) { w.timing.time_us = 120, w.noise = "busy"; }, "noisy"},
      {[](Winner& w) { w.timing.time_us = 120, w.run.workload = "sample:1"; }, "other indices"},
      {[](Winner& w) { w.timing.time_us = 120; }, "REGRESSION"}};
  add(db_);
  add(db_, nullptr, 5000);
  for (const auto& [change, verdict] : cases) {
    add(other_, change);
    const Outcome outcome = sparsesmith({"compare", db_, other_, "--fail-on-regression"});
    EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr(verdict), HasSubstr("2 shared")));
    EXPECT_EQ(outcome.status, std::string(verdict) == "REGRESSION" ? 1 : 0) << verdict;
  }
  EXPECT_EQ(sparsesmith({"compare", db_, other_}).status, 0);
  EXPECT_EQ(sparsesmith({"compare", db_, folder_.path("absent.db")}).status, 2);
}

TEST_F(Sharing, ALaterReleasesRowsAreSkippedAndKept) {
  for (const std::int64_t batch : {100, 200, 600}) add(db_, nullptr, batch);
  add(db_, [](Winner& w) { w.config = "later_family(stages=3)"; }, 5000);
  const sql::Connection file(db_, sql::Connection::Mode::write, 0);
  file.run_script(R"(
      UPDATE runs SET shape = replace(shape, 'sparse-linear', 'later-operation') WHERE bucket = 128;
      UPDATE runs SET shape = shape || ' later_option=1' WHERE bucket = 256;
      UPDATE winners SET shape = (SELECT shape FROM runs WHERE id = run);
      DELETE FROM winners WHERE run = 1;
      UPDATE trials SET status = 'later_status' WHERE run = 5;
      INSERT INTO misses (id, device, problem, batch, sample) VALUES (NULL, 'gpu', 'op=later-operation bucket=64', 64, x'');
      INSERT INTO live VALUES (NULL, 'gpu', 'op=later-operation bucket=64', 'a()', 'winner', 1, 1, 1, 1, 0, 0);)");
  Store(db_, Access::write).put_binary("of a later winner", 90, {"cubin", "nvrtc"});
  file.run("UPDATE cubins SET saved_at = 0");
  const auto rows = [&] {
    std::vector<std::int64_t> counts;
    for (const char* table : {"runs", "trials", "winners", "misses", "live", "cubins"})
      counts.push_back(file.scalar(text("SELECT count(*) FROM {}", table)));
    return counts;
  };
  const std::vector<std::int64_t> before = rows();
  for (const Words& arguments :
       {Words{"report", "--format", "html"}, Words{"report", "--format", "json"}, Words{"db", "list"},
        Words{"db", "check"}, Words{"db", "prune"}, Words{"db", "export", export_},
        Words{"compare", db_, db_}, Words{"doctor"}, Words{"db", "import", db_, "--db", other_}}) {
    const Outcome outcome = sparsesmith(arguments);
    EXPECT_EQ(outcome.status, 0) << arguments[0] << outcome.out << outcome.err;
  }
  EXPECT_THAT(sparsesmith({"report"}).err, HasSubstr("6 row(s) are from a later release"));
  EXPECT_EQ(rows(), before);
  EXPECT_EQ(sparsesmith(Words{"tune"} + small_problem()).status, 0);
}

}  // namespace
}  // namespace sparsesmith
