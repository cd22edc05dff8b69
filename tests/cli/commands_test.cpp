#include <unistd.h>

#include "jit/nvrtc.hpp"
#include "report/json.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/numpy.hpp"
#include "tests/support/program.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;
using testing::Not;

class Commands : public ProgramTest {
 protected:
  void tune_and_launch(const std::string& device) {
    const Words train{built("examples/sparse_layer"), device};
    const Outcome untuned = run(train);
    ASSERT_EQ(untuned.status, 0) << untuned.err;
    EXPECT_THAT(untuned.out, HasSubstr("has not been tuned"));
    const auto loss_at = [&](const char* step) {
      return std::stod(untuned.out.substr(untuned.out.find("loss ", untuned.out.find(step)) + 5));
    };
    EXPECT_LT(loss_at("step 300"), loss_at("step 0") / 5);

    EXPECT_THAT(sparsesmith({"tune", "--device", device, "--budget", "4s"}).out,
                HasSubstr("768x64 K=32 batch=512 clipped-relu"));
    const Outcome tuned = run(train, {"SPARSESMITH_LOG=debug"});
    EXPECT_THAT(tuned.out, testing::ContainsRegex("its winner, tuned on a real sample(.|\n)*its winner"));
    EXPECT_THAT(tuned.err, Not(HasSubstr("compiled")));
    EXPECT_EQ(run(train, {"SPARSESMITH_NVRTC=" + folder_.path("nothing")}).status, 0)
        << "stored cubins need no compiler";
  }
};

TEST_F(Commands, ASeparateProgramLearnsAndThenGetsItsWinners) {
  tune_and_launch("cpu");
}

TEST_F(Commands, OnTheGpuASeparateProgramLearnsAndThenGetsItsWinners) {
  REQUIRE_GPU();
  tune_and_launch("cuda");
}

TEST_F(Commands, APresetTunesBothOfItsTrainersOperationsWithinOneDefaultBudget) {
  ASSERT_EQ(sparsesmith({"tune", "--preset", "halfka-128", "--batch", "64", "--device", "cpu", "--strategy",
                         "exhaustive"})
                .status,
            0);
  const std::vector<Winner> winners = Store(db_, Access::read).winners();
  ASSERT_EQ(winners.size(), 4U);
  EXPECT_EQ(winners[0].run.problem.op->name(), "double-transformer");
  EXPECT_THAT(winners[2].run.problem.key(), HasSubstr("tables=24576/768 rounding=binary"));
  EXPECT_LT(winners[0].run.budget_s + winners[2].run.budget_s, 60);
}

TEST_F(Commands, LaunchesCarryRangesAndTheirSampledTimesReachTheReport) {
  const Outcome outcome =
      run({built("examples/sparse_layer"), "cpu"},
          {"NVTX_INJECTION64_PATH=" + built("tests/librange_listener.so"), "SPARSESMITH_TIMING=on"});
  EXPECT_THAT(outcome.out, HasSubstr("push sparsesmith sparse-linear forward (cpu_slices)\npop\n"));
  EXPECT_THAT(outcome.out, HasSubstr("push sparsesmith sparse-linear backward (cpu_slices)\npop\n"));
  EXPECT_THAT(sparsesmith({"report"}).out,
              testing::ContainsRegex("Timed in trainers(.|\n)*backward .* default +30[01] +4 "));
}

TEST_F(Commands, TuneSearchesOnceAndTheOtherCommandsSeeItsWinners) {
  const Outcome first = sparsesmith(Words{"tune", "--label", "first try"} + small_problem());
  ASSERT_EQ(first.status, 0) << first.err;
  EXPECT_THAT(first.out, testing::ContainsRegex("winner +default +classic +speed-up"));
  EXPECT_THAT(first.err, Not(HasSubstr("\r"))) << "plain lines off a terminal";
  const std::int64_t trials = Store(db_, Access::read).trial_count();
  EXPECT_THAT(sparsesmith(Words{"tune"} + small_problem()).out, HasSubstr("Already tuned"));
  EXPECT_EQ(Store(db_, Access::read).trial_count(), trials);

  const Json results = Json::parse(sparsesmith({"report", "--format", "json"}).out).at("results");
  const Json bench =
      Json::parse(
          sparsesmith({"bench", "--json", "--device", "cpu", "--config", "cpu_slices(threads=1)"}).out)
          .at("results");
  ASSERT_EQ(results.size(), 2U);
  for (std::size_t i = 0; i < 2; ++i) {
    EXPECT_EQ(results[i]["label"], "first try");
    EXPECT_EQ(results[i]["winner"]["family"], "cpu_slices");
    EXPECT_LE(results[i]["winner"]["time_us"], results[i]["default_time_us"]);
    EXPECT_GT(results[i]["trials"].size(), 5U);
    EXPECT_EQ(bench[i]["winner"]["config"], results[i]["winner"]["config"]);
    EXPECT_EQ(bench[i]["route"], "winner");
    EXPECT_GT(bench[i]["configs"][0]["time_us"], 0);
  }
  EXPECT_THAT(sparsesmith({"verify", "--device", "cpu"}).out, HasSubstr(": ok"));
  EXPECT_THAT(sparsesmith({"db", "list"}).out, HasSubstr("2 winners"));
  EXPECT_EQ(sparsesmith(Words{"tune", "--force"} + small_problem()).status, 0);
  EXPECT_GT(Store(db_, Access::read).trial_count(), trials);
}

TEST_F(Commands, ASampleGivesItsShapeAndIsSearchedAgain) {
  const std::string sample =
      folder_.write("a b.npz", npz_bytes({{"indices.npy", npy_bytes({1, 2, -1, 3}, "(2, 2)")},
                                          {"num_inputs.npy", npy_bytes({50}, "()")}},
                                         true));
  const Words shape{"tune", "--device", "cpu", "--width", "16", "--batch", "100"};
  EXPECT_THAT(sparsesmith(shape + Words{"--inputs", "50", "--max-active", "2"}).out,
              HasSubstr("generated indices"));
  EXPECT_THAT(sparsesmith(shape + Words{"--sample", sample}).out,
              testing::AllOf(HasSubstr("50x16 K=2"), HasSubstr("real indices"), Not(HasSubstr("Already"))));
}

TEST_F(Commands, AWorkerTunesOnTheRowsThatTheCommandRead) {
  // A worker's standard input is empty, so it cannot read this sample for itself.
  const std::string sample = folder_.write("rows.npy", npy_bytes({1, 2, -1, -1, 49, -1, 3, 3}, "(4, 2)"));
  const Words shape{"--device", "cpu", "--inputs", "50", "--width", "16", "--batch", "100", "--db", db_};
  const Outcome outcome = run(Words{"sh", "-c", R"(exec "$@" --budget 1s --sample /dev/stdin <"$0")", sample,
                                    built("sparsesmith"), "tune"} +
                              shape);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json tuned = Json::parse(sparsesmith({"report", "--format", "json"}).out).at("results");
  const Json read =
      Json::parse(sparsesmith(Words{"bench", "--json", "--sample", sample} + shape).out).at("results");
  EXPECT_THAT(tuned[0]["workload"].get<std::string>(), testing::StartsWith("sample:"));
  EXPECT_EQ(tuned[0]["workload"], read[0]["workload"]);
}

TEST_F(Commands, BadArgumentsExitWithTwoAndTouchNothing) {
  const std::string terabyte = folder_.write("big.npy", npy_bytes({}, "(1000000000, 288)"));
  const std::string good = folder_.write("good.npy", npy_bytes({700}, "(1, 1)"));
  const std::pair<Words, const char*> cases[] = {
      {{}, "Usage"},
      {{"tune", "--speed"}, "--speed"},
      {{"tune", "--preset", "chess"}, "threats-1024"},
      {{"tune", "--preset", "halfka-128", "--tables", "100/x"}, "ROWS/VIRTUAL_ROWS"},
      {{"tune", "--preset", "halfka-128", "--tables", "1,2,3,4,5"}, "up to 4 tables"},
      {{"tune", "--preset", "halfka-128", "--tables", "100/101"}, "virtual rows is 101"},
      {{"tune", "--preset", "halfka-128", "--tables", "100", "--inputs", "99"}, "100 rows in all"},
      {{"tune", "--preset", "halfka-128", "--tables", "100", "--dtype", "float16"}, "takes float32"},
      {{"tune", "--preset", "uniform-264", "--rounding", "binary"}, "sparse-linear has no --rounding"},
      {{"tune", "--width", "64"}, "--inputs is missing; give it, or start from a --preset"},
      {{"tune", "--buckets", "8"}, "--in-features is missing; give it\n"},
      {{"tune", "--op", "update"}, "--batch is missing; give the number of pieces"},
      {{"tune", "--op", "update", "--preset", "halfka-128"}, "update reads no table"},
      {{"tune", "--preset", "halfka-128", "--buckets", "8", "--in-features", "8", "--out-features", "2"},
       "bucketed-linear reads no table"},
      {{"tune", "--batch", "-5"}, "--batch"},
      {{"tune", "--batch", "99999999999"}, "the batch is"},
      {{"tune", "--batch", "16k"}, "ambiguous"},
      {{"tune", "--preset", "recsys-128", "--batch", "33554433"}, "the limit is 1073741824"},
      {{"tune", "--budget", "soon"}, "--budget is 'soon'"},
      {{"tune", "--max-memory", "lots"}, "--max-memory is 'lots'"},
      {{"tune", "--strategy", "luck"}, "exhaustive"},
      {{"tune", "--device", "tpu"}, "--device is 'tpu'"},
      {{"tune", "--dtype", "int3"}, "--dtype is 'int3'; use one of: float32"},
      {{"tune", "--preset", "halfka-128", "--values"}, "takes no values"},
      {{"tune", "--sample", terabyte}, "the limit is 512 MB"},
      {{"tune", "--sample", folder_.path("absent.npy")}, "No such file"},
      {{"tune", "--sample", folder_.path()}, "not a regular file"},
      {Words{"tune", "--sample", good} + small_problem(), "index 700"},
      {{"replay", good}, "not valid JSON"},
      {{"report", "--format", "pdf"}, "pdf"}};
  for (const auto& [arguments, words] : cases) {
    const Outcome outcome =
        run(Words{"sh", "-c", R"(ulimit -v 400000; exec "$0" "$@")", built("sparsesmith")} + arguments);
    EXPECT_EQ(outcome.status, 2) << words;
    EXPECT_THAT(outcome.err, HasSubstr(words));
    EXPECT_EQ(outcome.out, "");
  }
  EXPECT_FALSE(std::filesystem::exists(db_));
}

TEST_F(Commands, ACompressionBombIsRefusedInLittleMemory) {
  const std::string bomb = folder_.path("bomb.json.gz");
  const Outcome outcome =
      run({"sh", "-c", R"(head -c 540M /dev/zero | gzip -1 >"$1"; ulimit -v 200000; exec "$0" replay "$1")",
           built("sparsesmith"), bomb});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("limit of 512 MB"));
}

TEST_F(Commands, WithoutAGpuItSaysSoAndUsesTheCpu) {
  const Words no_gpu{"CUDA_VISIBLE_DEVICES=-1"};
  const Outcome bare = sparsesmith({"tune", "--budget", "2s"}, no_gpu);
  EXPECT_EQ(bare.status, 0);
  EXPECT_THAT(bare.err, HasSubstr("No GPU"));
  EXPECT_THAT(bare.out, testing::ContainsRegex("halfka-128 .* on cpu"));
  const Outcome demanded = sparsesmith({"tune", "--device", "cuda"}, no_gpu);
  EXPECT_EQ(demanded.status, 1);
  EXPECT_THAT(demanded.err, HasSubstr("NVIDIA driver"));
  EXPECT_THAT(sparsesmith({"devices"}, no_gpu).out, HasSubstr("cpu"));
  EXPECT_THAT(sparsesmith({"presets"}).out, HasSubstr("uniform-264"));
  const Outcome doctor = sparsesmith({"doctor"}, no_gpu);
  EXPECT_EQ(doctor.status, 0);
  EXPECT_THAT(doctor.out, testing::ContainsRegex("absent +driver(.|\n)*ok +cpu"));
  EXPECT_THAT(doctor.out, testing::ContainsRegex("compiled the [0-9]+ default kernels of threats-1024"));
}

TEST_F(Commands, ANewcomerIsLedToTheRightCall) {
  EXPECT_THAT(sparsesmith({"--help"}).out, HasSubstr("python -m sparsesmith run train.py"));
  EXPECT_THAT(sparsesmith({"tune", "--help"}).out,
              testing::ContainsRegex(
                  "Naming a problem:.*For deferred-rows, update:.*--rule.*For update:.*--clip.*Examples:"));
  for (const auto& [arguments, advice] :
       {std::pair{Words{"tuen", "--force"}, "no command 'tuen'; `sparsesmith` has: tune,"},
        {Words{"db", "lst"}, "no command 'lst'; `db` has: list,"},
        {Words{"run", "train.py", "--epochs", "3"}, "pip install ."}}) {
    const Outcome outcome = sparsesmith(arguments);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(advice));
  }
}

TEST_F(Commands, AFileThatIsNotOursIsExplainedAndLeftAlone) {
  db_ = folder_.write("notes.txt", std::string(3000, 'n'));
  for (const Words& arguments : {Words{"tune"} + small_problem(), Words{"report"}, Words{"db", "list"},
                                 Words{"db", "check"}, Words{"db", "prune"}, Words{"doctor"}}) {
    const Outcome outcome = sparsesmith(arguments);
    EXPECT_EQ(outcome.status, 1) << arguments[0];
    EXPECT_THAT(outcome.out + outcome.err, HasSubstr("not a database"));
  }
  EXPECT_EQ(read_file(db_), std::string(3000, 'n'));
}

TEST_F(Commands, FrozenModeRefusesToTune) {
  const Outcome outcome = sparsesmith(Words{"tune"} + small_problem(), {"SPARSESMITH_MODE=frozen"});
  EXPECT_THAT(outcome.err, HasSubstr("SPARSESMITH_MODE is frozen"));
  EXPECT_FALSE(std::filesystem::exists(db_));
}

TEST_F(Commands, AReadOnlyHomeOrCacheStillRunsAndReads) {
  ASSERT_EQ(sparsesmith(Words{"tune"} + small_problem()).status, 0);
  // Root may write anywhere unless it gives up that right.
  const Words unprivileged =
      geteuid() == 0 ? Words{"setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"} : Words{};
  using std::filesystem::perms;
  std::filesystem::permissions(db_, perms::owner_read);
  std::filesystem::permissions(folder_.path("cache"), perms::owner_read | perms::owner_exec);
  EXPECT_THAT(run(unprivileged + Words{built("sparsesmith"), "verify"} + small_problem()).out,
              HasSubstr("winner"));
  EXPECT_THAT(run(unprivileged + Words{built("sparsesmith"), "tune"} + small_problem()).out,
              HasSubstr("Already tuned"));
  const Outcome homeless = run(unprivileged + Words{built("examples/sparse_layer")},
                               {"SPARSESMITH_DB=", "XDG_CACHE_HOME=", "HOME=" + folder_.path("cache")});
  EXPECT_EQ(homeless.status, 0);
  EXPECT_THAT(homeless.err, HasSubstr("Launches go on without it"));
  std::filesystem::permissions(folder_.path("cache"), perms::owner_all);
}

TEST_F(Commands, CheckFindsDamageAndPruneMendsIt) {
  {
    Store store(db_, Access::write);
    for (int i = 0; i < 4; ++i) store_winner(store, paper_gpu(90), small_linear());
    store.put_binary("print", 90, {"image", "nvrtc 13.0"});
    store_winner(store, paper_gpu(86), small_linear(),
                 [](Winner& winner) { winner.config = "sliced_gather(lanes"; });
  }
  sql::Connection(db_, sql::Connection::Mode::write, 0).run("UPDATE cubins SET image = 'damaged'");
  const Outcome damaged = sparsesmith({"db", "check"});
  EXPECT_EQ(damaged.status, 1);
  EXPECT_THAT(damaged.out, testing::AllOf(HasSubstr("cubin print"), HasSubstr("sliced_gather(lanes")));
  EXPECT_EQ(sparsesmith({"db", "prune"}).status, 0);
  EXPECT_EQ(sparsesmith({"db", "check"}).status, 0);
  const Store store(db_, Access::read);
  EXPECT_EQ(store.winners().size(), 1U);
  EXPECT_EQ(store.runs().size(), 1U);
  EXPECT_EQ(store.trial_count(), 1);
}

TEST_F(Commands, ARecordedSpaceReplays) {
  const std::string file = folder_.path("space.json");
  ASSERT_EQ(sparsesmith(Words{"record", "--fix", "threads=1", "-o", file} + small_problem()).status, 0);
  const Json all =
      Json::parse(sparsesmith({"replay", file, "--json", "--evals", "1000", "--seeds", "2"}).out);
  EXPECT_EQ(all["configs"], 11);
  EXPECT_EQ(all["fraction_of_optimum"], 1);
  const std::string small = source_path("tests/tuner/small_cache.json");
  EXPECT_EQ(Json::parse(sparsesmith({"replay", small, "--json", "--evals", "1", "--strategy", "exhaustive"})
                            .out)["fraction_of_optimum"],
            1.25 / 4);
}

TEST_F(Commands, AWinnersSourceCompilesAlone) {
  {
    Store store(db_, Access::write);
    for (const Direction direction : both_directions)
      store_winner(store, paper_gpu(90), small_linear(32768).facing(direction));
  }
  const Outcome outcome = sparsesmith({"source"});
  EXPECT_THAT(outcome.out,
              testing::AllOf(HasSubstr("forward_1_sliced_gather"), HasSubstr("backward_2_tile_reduce"),
                             HasSubstr("blocks of 1024 threads")));
  EXPECT_NO_THROW(Nvrtc({Settings().nvrtc_places}, 90).compile(outcome.out));
}

TEST_F(Commands, TheInstalledPackageBuildsTheExample) {
  const std::string prefix = folder_.path("prefix"), out = folder_.path("out");
  for (const Words& command :
       {Words{"cmake", "--install", built(""), "--prefix", prefix},
        Words{"cmake", "-S", source_path("examples"), "-B", out, "-DCMAKE_PREFIX_PATH=" + prefix},
        Words{"cmake", "--build", out}}) {
    const Outcome outcome = run(command);
    ASSERT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  }
  // Mode tune shows that the installed library finds the installed program.
  EXPECT_THAT(run({out + "/sparse_layer"}, {"SPARSESMITH_MODE=tune", "SPARSESMITH_BUDGET=2s"}).out,
              HasSubstr("its winner"));
}

}  // namespace
}  // namespace sparsesmith
