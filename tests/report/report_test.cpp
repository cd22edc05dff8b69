#include <gmock/gmock.h>

#include "core/text.hpp"
#include "report/escape.hpp"
#include "report/formats.hpp"
#include "report/html/svg.hpp"
#include "report/json.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/program.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string hostile = "=cmd|<script>\"x\"</script> [a](http://b) @me\n\x1b[2J\xff";

class Reports : public ProgramTest {
 protected:
  void add(const DeviceInfo& device, const std::function<void(Winner&)>& change = nullptr,
           Problem problem = small_linear()) {
    Store store(db_, Access::write);
    for (const Direction direction : both_directions)
      store_winner(store, device, problem.facing(direction), change);
  }

  std::string report(const Words& flags) const { return sparsesmith(Words{"report"} + flags).out; }
  Json results(const Words& flags = {}) const {
    return Json::parse(report(Words{"--format", "json"} + flags)).at("results");
  }
};

TEST(Escaping, StoredTextStaysText) {
  EXPECT_EQ(printable("a\tb\xc2\x9b"
                      "c\xe2\x80\xae"
                      "d\xc3\xa9\xc3(\xed\xa0\x80"),
            "a b c d\xc3\xa9\ufffd(\ufffd\ufffd\ufffd");
  EXPECT_EQ(html_text("<a b='c'>&\""), "&lt;a b=&#39;c&#39;&gt;&amp;&quot;");
  EXPECT_EQ(markdown_text("tile_reduce(a=1) _b_|`c`"), "tile_reduce(a=1) &#95;b&#95;&#124;&#96;c&#96;");
  EXPECT_EQ(markdown_text("@me #1 http://x"), "@&#8203;me #&#8203;1 http:&#8203;//x");
  for (const char* formula : {"=1", "+1", "-1", "@x", " =1", "\t=1", "a;=1"})
    EXPECT_THAT(csv_text(formula), testing::ContainsRegex("'[-=+@]")) << formula;
  EXPECT_EQ(csv_text("a-\"b\",\nc"), "\"a-\"\"b\"\", c\"");
}

TEST_F(Reports, NoFormatLetsLabelsDevicesOrLogsThrough) {
  DeviceInfo device = paper_gpu(90);
  device.name = device.driver = hostile;
  add(device,
      [](Winner& w) { w.run.label = w.run.preset = w.run.strategy = w.run.workload = w.noise = hostile; });
  Store(db_, Access::write)
      .add_trial(1, {.config = hostile, .verdict = Verdict::compile_error, .log = hostile});
  Store(db_, Access::write).add_trial(1, {.config = hostile, .timing = {7, 0, 1}});
  Store(db_, Access::write).put_live({hostile, small_linear(), hostile, hostile, 1, 1, 1, 1, 1});
  for (const char* format : {"text", "md", "html", "csv", "json", "t4"}) {
    const std::string page = report({"--format", format});
    EXPECT_THAT(page, HasSubstr("script")) << format;
    EXPECT_EQ(page.find_first_of("\x1b\xff"), std::string::npos) << format;
  }
  EXPECT_THAT(report({"--format", "html"}), Not(HasSubstr("<script")));
  EXPECT_THAT(report({"--format", "md"}), Not(testing::ContainsRegex("<script|\\[a\\]|cmd\\||@me|://")));
  EXPECT_THAT(report({"--format", "csv"}), Not(HasSubstr("\"=")));
  EXPECT_THAT(results()[0]["label"].get<std::string>(), testing::StartsWith("=cmd|<script>"));
}

TEST_F(Reports, FiltersPickByDeviceOperationPresetAndLabel) {
  const Problem fused = problem_of("op=double-transformer inputs=50 width=40 max_active=8", 100);
  add(paper_gpu(90), [](Winner& w) { w.run.label = "first"; });
  add(paper_gpu(86), [](Winner& w) { w.run.preset = "halfka-128"; }, fused);
  add(test_platform().describe(cpu_ordinal));
  EXPECT_EQ(results().size(), 6U);
  EXPECT_EQ(results({"--device", "cuda"}).size(), 4U);
  EXPECT_EQ(results({"--device", "cuda: paper"}).size(), 4U);
  for (const Words& flags : std::vector<Words>{{"--device", "SM_86"},
                                               {"--device", "cpu"},
                                               {"--op", "double-transformer"},
                                               {"--preset", "halfka-128"},
                                               {"--label", "first"}})
    EXPECT_EQ(results(flags).size(), 2U) << flags[0];
  EXPECT_THAT(report({"--label", "none"}), HasSubstr("No result matches"));
}

TEST_F(Reports, TheExtensionPicksTheFormatAndAnEmptyStoreSaysWhatToDo) {
  for (const auto& [name, start] : {std::pair{"r.HTML", "<!doctype"},
                                    {"r.md", "## "},
                                    {"r.csv", "device,"},
                                    {"r.txt", "Nothing"},
                                    {"r.json", "{\n  \"version\""},
                                    {"r.t4.json", "{\n  \"schema_version\""}}) {
    const Outcome outcome = sparsesmith({"report", "-o", folder_.path(name)},
                                        {"SPARSESMITH_DB=", "XDG_CACHE_HOME=" + folder_.path()});
    EXPECT_THAT(outcome.err, HasSubstr("Run `sparsesmith tune`"));
    EXPECT_THAT(read_file(folder_.path(name)), testing::StartsWith(start));
  }
  EXPECT_TRUE(Json::parse(read_file(folder_.path("r.t4.json"))).at("results").empty());
  EXPECT_EQ(sparsesmith({"report", "--format", "pdf"}).status, 2);
}

TEST_F(Reports, AFailedWriteLeavesTheOldFile) {
  add(paper_gpu(90));
  const std::string path = folder_.write("r.html", "the old report");
  EXPECT_EQ(run({"/bin/sh", "-c", "trap '' XFSZ; ulimit -f 2; exec \"$0\" report -o \"$1\"",
                 built("sparsesmith"), path})
                .status,
            1);
  EXPECT_EQ(read_file(path), "the old report");
}

TEST_F(Reports, NoisyStaleAndDriftedResultsAreMarked) {
  add(paper_gpu(90));
  const Winner forward = Store(db_, Access::read).winners().front();
  const auto note_live = [&](double time_us) {
    Store(db_, Access::write)
        .put_live(
            {forward.run.device, forward.run.problem, forward.config, "winner", 640, 768, time_us, 10, 0});
  };
  note_live(80);  // Three quarters of the batch, at about the tuned rate.
  for (const char* format : {"text", "md", "html"})
    EXPECT_THAT(report({"--format", format}), Not(testing::ContainsRegex("noisy|stale|drifted")));
  note_live(150);
  add(paper_gpu(86), [](Winner& w) { w.noise = "it rained", w.source = "older"; });
  for (const char* format : {"text", "md", "html"}) {
    for (const char* mark : {"it rained", "stale", "takes 2.00 times its tuned time"})
      EXPECT_THAT(report({"--format", format}), HasSubstr(mark)) << format;
  }
  const Json document = Json::parse(report({"--format", "json"}));
  EXPECT_EQ(document["live"][0]["launches"], 1280);
  EXPECT_EQ(document["live"][0]["drifted"], true);
  EXPECT_EQ(document["results"][0]["winner"]["stale"], false);
  EXPECT_EQ(document["results"][2]["winner"]["stale"], true);
}

TEST_F(Reports, BandwidthAndFloorFollowFromTheTunesFacts) {
  add(paper_gpu(90), [](Winner& w) {
    w.run.facts.merge(std::map<std::string, std::string>{{"mean_entries", "10"},
                                                         {"touched_rows", "100"},
                                                         {"l1_ceiling", "262144"},
                                                         {"memory_ceiling", "1e9"}});
  });
  // 1,024 rows of 10 entries of 256 bytes, in 100 us.
  EXPECT_DOUBLE_EQ(results()[0]["gigabytes_per_second"], 26.2144);
  EXPECT_DOUBLE_EQ(results()[0]["floor_time_us"], 10);
}

TEST_F(Reports, TheOverviewGivesTheGainOverTheClassicKernelAndOverTheDefault) {
  add(paper_gpu(90));
  const std::string page = report({"--format", "html"});
  EXPECT_THAT(page, HasSubstr(R"("over classic">4.00x<)"));
  EXPECT_THAT(page, HasSubstr(R"("over default">1.25x<)"));
  EXPECT_THAT(page, Not(HasSubstr("saves")));
}

TEST_F(Reports, TheTimeSavedCoversThePassesThatATrainerLaunchedAtItsBatch) {
  add(paper_gpu(90));
  add(paper_gpu(90), [](Winner& w) { w.yardstick_us = 0; }, small_linear(600, 900));
  const std::vector<Winner> winners = Store(db_, Access::read).winners();
  for (const Winner& winner : winners) {
    if (winner.yardstick_us == 0 && winner.run.problem.direction == Direction::backward) continue;
    Store(db_, Access::write)
        .put_live({winner.run.device, winner.run.problem, winner.config, "winner", 640, 768, 80, 10, 0});
  }
  // At three quarters of the batch, two passes save 300 us each beside the yardstick, and one saves 25 beside
  // the default.
  const std::string page = report({"--format", "html"});
  EXPECT_THAT(page, HasSubstr(R"("saved">450.0 us<)"));
  EXPECT_THAT(page, HasSubstr("<b>saves 468.8 us</b>"));
}

TEST_F(Reports, TheOverviewsChartNamesEachProblemInFull) {
  for (const std::int64_t inputs : {500, 501}) add(paper_gpu(90), nullptr, small_linear(600, inputs));
  const std::string page = report({"--format", "html"});
  const std::size_t start = page.find("<svg");
  const std::string chart = page.substr(start, page.find("</svg>") - start);
  EXPECT_THAT(chart, testing::AllOf(HasSubstr("500"), HasSubstr("501"), Not(HasSubstr("&hellip;"))));
}

TEST_F(Reports, AParametersChartNamesEachValueInFull) {
  add(paper_gpu(90), [](Winner& w) { w.config = "gather(layout=column_sliced)"; });
  Store(db_, Access::write)
      .add_trial(1, {.config = "gather(layout=column_sliced_wide)", .timing = {120, 0, 3}});
  EXPECT_THAT(report({"--format", "html"}),
              testing::AllOf(HasSubstr(">column_sliced</text>"), HasSubstr(">column_sliced_wide</text>")));
}

TEST_F(Reports, SpillsAreCountedApartFromFailures) {
  add(paper_gpu(90));
  for (const char* config : {"tiles(a=1)", "tiles(a=2)"})
    Store(db_, Access::write).add_trial(1, {.config = config, .verdict = Verdict::spills});
  Store(db_, Access::write).add_trial(1, {.config = "tiles(a=3)", .verdict = Verdict::wrong});
  EXPECT_THAT(report({}), testing::ContainsRegex("not timed: spills +failed +best\n.*tiles +3 +2 +1"));
  EXPECT_THAT(report({"--format", "html"}),
              testing::AllOf(HasSubstr(">2 not timed: spills<"), HasSubstr(">1 failed: wrong<")));
}

TEST(HtmlReport, AChartShowsWhereItCutsALabel) {
  html::Svg svg(100, 100);
  svg.label(0, 0, "start", "exact", "", 5);
  svg.label(0, 0, "start", "longer", "", 5);
  const std::string figure = svg.figure("", "");
  EXPECT_THAT(figure, testing::HasSubstr(">exact<"));
  EXPECT_THAT(figure, testing::HasSubstr(">long&hellip;<"));
}

TEST(HtmlReport, StaysSmallHoweverTheTrialsAreSpread) {
  for (const int problems : {1, 200, 20000}) {
    Report report;
    Random random(1);
    for (int i = 0; i < problems; ++i) {
      Result& result = report.results.emplace_back();
      result.run.problem = small_linear(600, 500 + i);
      result.trials.resize(static_cast<std::size_t>(100'000 / problems));
      for (Trial& trial : result.trials) {
        trial = {.config = text("family_{}(a={},b={})", random.below(6), random.below(40), random.below(3)),
                 .verdict = random.below(5) == 0 ? Verdict::wrong : Verdict::ok,
                 .timing = {100 + 300 * random.uniform(), 0, 3},
                 .elapsed_s = 60 * random.uniform(),
                 .log = std::string(200, '<')};
      }
      result.winner = Winner{result.run, result.trials[0].config, "", {100, 0, 48}};
    }
    EXPECT_LT(html_report(report).size(), 5'000'000U) << problems;
  }
}

}  // namespace
}  // namespace sparsesmith
