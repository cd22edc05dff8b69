// Flags and files as people type and save them.
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/vocabulary.hpp"
#include "core/text.hpp"
#include "tests/support/chess_files.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/numpy.hpp"
#include "tests/support/program.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Input = ProgramTest;

TEST_F(Input, OtherSpellingsGiveTheSameProblem) {
  const Words table{"verify", "--device", "cpu", "--inputs", "50", "--width", "16"},
      rows{"--max-active", "4", "--batch", "1000"};
  const std::pair<Words, Words> cases[] = {
      {rows + Words{"--dtype", "BF16", "--activation", "SCReLU", "--index-type", "torch.long"},
       rows + Words{"--dtype", "bfloat16", "--activation", "squared-clipped-relu", "--index-type", "int64"}},
      {{"--max_active=4", "--batch", "1,000", "--op", "Double_Transformer", "--dtype", "torch.half"},
       rows + Words{"--op", "double-transformer", "--dtype", "float16"}},
      {rows + Words{"--op", "EmbeddingBag", "--pooling", "MEAN", "--gradient", " Sparse"},
       rows + Words{"--op", "embedding-bag", "--pooling", "mean", "--gradient", "sparse"}},
      {{"--preset", "HalfKA_128", "--batch", "1_000", "--tables", "20, 30 / 5"},
       {"--preset", "halfka-128", "--batch", "1000", "--tables", "20,30/5"}}};
  for (const auto& [typed, clean] : cases) {
    const Outcome outcome = sparsesmith(table + typed);
    EXPECT_THAT(outcome.out, HasSubstr(": ok")) << outcome.err;
    EXPECT_EQ(outcome.out, sparsesmith(table + clean).out);
  }
}

TEST_F(Input, AFamilysNameAloneIsItsGuess) {
  const auto timed = [&](const std::string& config) {
    const Outcome outcome = sparsesmith(Words{"bench", "--json", "--config", config} + small_problem());
    return nlohmann::json::parse(outcome.out).at("results").at(0).at("configs").at(0).at("config");
  };
  EXPECT_EQ(timed(" CPU-slices"), timed("cpu_slices()"));
}

TEST(DeviceNames, HaveOneFormEach) {
  for (const char* typed : {"1", "cuda1", "CUDA:1", "gpu:1", "GPU 1"})
    EXPECT_EQ(cli::device_name_for(typed), "cuda:1") << typed;
  EXPECT_EQ(cli::device_name_for("gpu"), "cuda");
  EXPECT_EQ(cli::device_name_for("CPU "), "cpu");
  for (const char* other : {"", "4090", "H100", "cuda:-1", "-1", "0,1"})
    EXPECT_EQ(cli::device_name_for(other), std::nullopt) << other;
}

TEST_F(Input, ASampleWithOffsetsMakesRaggedBagsAndEveryLookupCounts) {
  const Words table{
      "verify",
      "--device",
      "cpu",
      "--inputs",
      "50",
      "--width",
      "16",
      "--sample",
      folder_.write("bags.npz", npz_bytes({{"indices.npy", npy_bytes({-1, 2, 3, 4, 5, 6}, "(6,)")},
                                           {"offsets.npy", npy_bytes({0, 5}, "(2,)")}},
                                          true))};
  EXPECT_THAT(sparsesmith(table + Words{"--op", "embedding-bag"}).out, HasSubstr("K=4 batch=2 sum offsets"));
  EXPECT_THAT(sparsesmith(table + Words{"--op", "embedding"}).out, HasSubstr("batch=6"));
}

TEST_F(Input, AFileOfPositionsIsASampleForOurFeatureSetsAndLearnedOnes) {
  const Words home{"XDG_CACHE_HOME=" + folder_.path()};
  const auto verify = [&](const std::string& path, const Words& flags) {
    return sparsesmith(Words{"verify", "--device", "cpu", "--batch", "64", "--sample", path} + flags, home);
  };
  std::string path;
  for (const feed::Format format : feed::all_formats) {
    path = folder_.write("positions", feed::encode(format, feed::random_games(30, 0)));
    EXPECT_THAT(verify(path, {"--inputs", "768", "--width", "16"}).out, HasSubstr("K=32")) << name_of(format);
  }
  EXPECT_THAT(verify(path, {"--op", "board-features", "--attacks"}).out, HasSubstr(": ok"));
  const Words learned{"--inputs", "100", "--width", "16"};
  EXPECT_THAT(verify(path, learned).err, HasSubstr("no feature set with 100 inputs has been learned"));
  fs::create_directories(folder_.path("sparsesmith/feature-sets"));
  const std::string pairs = npy_bytes(std::vector<std::int64_t>(65536, 99), "(2, 2, 2, 64, 2, 64)");
  folder_.write("sparsesmith/feature-sets/100-digest.npz", npz_bytes({{"pair_table.npy", pairs}}, true));
  EXPECT_THAT(verify(path, learned).out, testing::AllOf(HasSubstr("K=128"), HasSubstr(": ok")));
  const std::string cut =
      folder_.write("cut", feed::encode(feed::Format::binpack, feed::random_games(2, 0)).substr(0, 50));
  EXPECT_THAT(verify(cut, learned).err, HasSubstr(cut + ", at offset 0: a chunk claims"));
}

TEST_F(Input, ACollectionIsReadAsItIsTyped) {
  const auto verify = [&](const Words& flags) {
    return sparsesmith(Words{"verify", "--device", "cpu", "--batch", "9"} + flags);
  };
  const Outcome clean = verify({"--collection", "2x1000x8,3x4/2", "--optimizer", "rowwise_adagrad"});
  EXPECT_THAT(clean.out, HasSubstr("tables=3 rows=2003")) << clean.err;
  for (const char* typed : {"1000x8, 1000x8, 3x4/2", "2 X 1_000 X 8,3 x 4 / 2", "2x1000x8,3x4/2,"})
    EXPECT_EQ(verify({"--collection", typed, "--optimizer", "RowWise-Adagrad"}).out, clean.out) << typed;
  for (const auto& [typed, words] : {std::pair{"1,000x8", "Commas stand only between tables"},
                                     {"1000", "ROWSxWIDTH"},
                                     {"9x0", "0 columns"},
                                     {"3x2000000000x4", "use two collections"}}) {
    const Outcome outcome = verify({"--collection", typed});
    EXPECT_EQ(outcome.status, 2) << typed;
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
}

TEST_F(Input, ACollectionsSampleIsItsFlatBatch) {
  const auto verify = [&](const char* tables, const char* cuts, const std::vector<std::int64_t>& values) {
    const std::string bytes = npz_bytes({{"indices.npy", npy_bytes({40, 41, 42, 43, 2, 1}, "(6,)")},
                                         {cuts, npy_bytes(values, text("({},)", values.size()))}},
                                        true);
    return sparsesmith(
        {"verify", "--device", "cpu", "--collection", tables, "--sample", folder_.write("batch.npz", bytes)});
  };
  const Outcome outcome = verify("50x8,3x4", "offsets.npy", {0, 3, 4, 4, 6});
  EXPECT_THAT(outcome.out, HasSubstr("bag_length=2 batch=2")) << outcome.err;
  EXPECT_EQ(verify("50x8,3x4", "lengths.npy", {3, 1, 0, 2}).out, outcome.out);
  EXPECT_THAT(verify("50x8,2x4", "lengths.npy", {3, 1, 0, 2}).err, HasSubstr("index 2 of feature 1"));
  EXPECT_THAT(verify("3x50x8", "lengths.npy", {3, 1, 0, 2}).err, HasSubstr("multiple of the 3 features"));
}

TEST_F(Input, ATildeIsTheHomeFolderInEveryPath) {
  const Words home{"HOME=" + folder_.path()};
  folder_.write("batch.npy", npy_bytes({1, 2}, "(1, 2)"));
  ASSERT_EQ(sparsesmith(Words{"tune", "--db=~/a.db", "--sample=~/batch.npy"} + small_problem(), home).status,
            0);
  EXPECT_EQ(sparsesmith({"db", "export", "--db=~/a.db", "~/b.db"}, home).status, 0);
  EXPECT_EQ(sparsesmith({"report", "--db=~/b.db", "--output=~/c.md"}, home).status, 0);
  for (const char* name : {"a.db", "b.db", "c.md"}) EXPECT_TRUE(fs::exists(folder_.path(name))) << name;
}

TEST_F(Input, ANamedFileThatIsAbsentOrEmptyIsAnError) {
  const std::string good = folder_.path("good.db");
  ASSERT_EQ(sparsesmith(Words{"tune", "--db", good} + small_problem()).status, 0);
  for (const std::string& bad : {folder_.path("typo.db"), folder_.write("empty.db", "")}) {
    for (const Words& arguments :
         {Words{"db", "check", "--db", bad}, Words{"db", "list", "--db", bad},
          Words{"db", "prune", "--db", bad}, Words{"report", "--db", bad}, Words{"db", "import", bad},
          Words{"compare", good, bad, "--fail-on-regression"}}) {
      const Outcome outcome = sparsesmith(arguments);
      EXPECT_EQ(outcome.status, 2) << arguments[0] << ' ' << arguments[1];
      EXPECT_THAT(outcome.err, HasSubstr(bad));
    }
    EXPECT_EQ(sparsesmith({"report"}, {"SPARSESMITH_DB=" + bad}).status, 2);
    EXPECT_THAT(sparsesmith(Words{"verify", "--db", bad} + small_problem()).err,
                HasSubstr("gives no winners"));
  }
  EXPECT_THAT(sparsesmith({"compare", good, good, "--fail-on-regression", "--label", "typo"}).err,
              HasSubstr("compared nothing"));
  EXPECT_THAT(sparsesmith({"db", "check"}, {"SPARSESMITH_DB=", "XDG_CACHE_HOME=" + folder_.path()}).out,
              HasSubstr("nothing was checked"));
}

TEST_F(Input, ACacheThatIsDeletedInUseIsSaidToBe) {
  Store store(db_, Access::write);
  fs::remove(db_);
  EXPECT_THAT([&] { store_winner(store, paper_gpu(90), small_linear()); },
              testing::ThrowsMessage<std::exception>(HasSubstr("was deleted")));
}

TEST_F(Input, RunningOutOfMemoryIsAMessage) {
  const Words shape{"verify", "--device", "cpu", "--inputs", "100", "--max-active", "4"};
  const Outcome limited = run(Words{"sh", "-c", R"(ulimit -v 500000; exec "$0" "$@")", built("sparsesmith")} +
                              shape + Words{"--width", "1", "--batch", "30,000,000"});
  const Outcome huge = sparsesmith(shape + Words{"--width", "1,000,000", "--batch", "100,000,000"});
  for (const Outcome& outcome : {limited, huge}) {
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("memory"));
  }
}

}  // namespace
}  // namespace sparsesmith
