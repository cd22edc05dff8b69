#include <gmock/gmock.h>

#include "db/store.hpp"
#include "report/json.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/program.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;

class Decay : public ProgramTest {
 protected:
  Outcome command(const Words& arguments) const {
    return run(Words{built("tests/sparsesmith_with_test_operations")} + arguments, {});
  }

  void tune_verify_and_report(const std::string& device) {
    const Words problem{"--op",    "decay", "--columns", "1,000", "--squared",
                        "--batch", "300",   "--device",  device};
    const Outcome tuned = command(Words{"tune", "--budget", "5s"} + problem);
    ASSERT_EQ(tuned.status, 0) << tuned.err;
    EXPECT_THAT(tuned.out, HasSubstr("decay columns=1000 squared=1 batch=300"));

    const Store store(db_, Access::read);
    const std::vector<Winner> winners = store.winners();
    ASSERT_EQ(winners.size(), 1U);
    EXPECT_EQ(winners[0].run.problem.key(), "op=decay direction=forward columns=1000 squared=1 bucket=512");
    // Every trial after the first is right only if the fixture has restored the state.
    const std::vector<Trial> trials = store.trials(winners[0].run.id);
    EXPECT_GE(trials.size(), 3U);
    for (const Trial& trial : trials) EXPECT_TRUE(trial.ok()) << trial.log;

    EXPECT_EQ(command(Words{"verify"} + problem).status, 0);
    EXPECT_EQ(Json::parse(command(Words{"bench", "--json"} + problem).out)["results"][0]["route"], "winner");
    const Json result =
        Json::parse(command({"report", "--format", "json", "--op", "decay"}).out)["results"][0];
    EXPECT_EQ(result["problem"]["columns"], 1000);
    EXPECT_EQ(result["problem"]["squared"], true);
    EXPECT_NEAR(result["gigabytes_per_second"].get<double>() * winners[0].timing.time_us,
                3 * 300 * 4000 / 1e3, 5);
    for (const char* format : {"text", "md", "csv", "html", "t4"})
      EXPECT_THAT(command({"report", "--format", format}).out, HasSubstr("row_decay")) << format;
  }
};

TEST_F(Decay, IsTunedStoredVerifiedAndReportedOnTheCpu) {
  tune_verify_and_report("cpu");
}

TEST_F(Decay, IsTunedStoredVerifiedAndReportedOnTheGpu) {
  REQUIRE_GPU();
  tune_verify_and_report("cuda");
}

TEST_F(Decay, ItsFlagsComeFromItsDeclaration) {
  EXPECT_THAT(command({"tune", "--help"}).out, HasSubstr("Columns of decay's state"));
  EXPECT_THAT(command({"verify", "--op", "decay", "--batch", "4"}).err, HasSubstr("--columns is missing"));
  EXPECT_THAT(command({"verify", "--op", "decay", "--batch", "4", "--columns", "2000000"}).err,
              HasSubstr("from 1 to 1048576"));
  EXPECT_THAT(command({"verify", "--op", "decay", "--batch", "4", "--columns", "8", "--width", "8"}).err,
              HasSubstr("decay has no --width"));
  EXPECT_THAT(command({"verify", "--preset", "halfka-128", "--squared"}).err, HasSubstr("has no --squared"));
}

TEST_F(Decay, AProgramWithoutItSkipsItsRowsAndKeepsThem) {
  ASSERT_EQ(command({"tune", "--op", "decay", "--columns", "8", "--batch", "4", "--device", "cpu"}).status,
            0);
  EXPECT_EQ(sparsesmith({"db", "prune"}).status, 0);
  EXPECT_EQ(Store(db_, Access::read).winners().size(), 1U);
}

}  // namespace
}  // namespace sparsesmith
