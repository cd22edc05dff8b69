#include <csignal>
#include <map>
#include <set>
#include <thread>

#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/program.hpp"
#include "tests/support/records.hpp"

namespace sparsesmith {
namespace {

using testing::HasSubstr;

class Survival : public ProgramTest {
 protected:
  static Words faulty_tune(const std::string& device = "cpu") {
    return Words{built("tests/faulty_sparsesmith"), "tune"} + small_problem(device);
  }

  std::vector<Trial> forward_trials() const { return Store(db_, Access::read).trials(1); }

  void expect_one_trial_each(const std::map<std::string, Verdict>& verdicts, const std::string& device,
                             const std::string& budget) {
    Words faults;
    for (const auto& [fault, verdict] : verdicts) faults.push_back(fault);
    const Outcome outcome =
        run(faulty_tune(device) + Words{"--timeout", "3s", "--budget", budget, "--strategy", "random"},
            {"FAULTS=" + join(faults, ",")});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    std::map<std::string, Verdict> recorded;
    std::set<std::string> configs;
    for (const Trial& trial : forward_trials()) {
      EXPECT_TRUE(configs.insert(trial.config).second) << trial.config << " ran twice";
      if (family_of(trial.config) != "faulty") {
        EXPECT_TRUE(trial.ok() || trial.verdict == Verdict::spills) << trial.config << ": " << trial.log;
        continue;
      }
      recorded[Config::parse(trial.config).values().at("fault")] = trial.verdict;
      EXPECT_NE(trial.log, "");
    }
    EXPECT_EQ(recorded, verdicts) << outcome.err << testing::PrintToString(configs);
    EXPECT_THAT(outcome.out, testing::Not(HasSubstr("faulty")));
    EXPECT_EQ(sparsesmith(Words{"verify"} + small_problem(device)).status, 0);
  }
};

TEST_F(Survival, EachKindOfFaultCostsOneTrial) {
  using enum Verdict;
  expect_one_trial_each({{"crash", crashed},
                         {"hang", timeout},
                         {"compile_crash", crashed},
                         {"compile_hang", timeout},
                         {"idle", wrong},
                         {"nan", wrong},
                         {"overrun", wrong},
                         {"vandal", crashed}},
                        "cpu", "120s");
}

TEST_F(Survival, OnTheGpuAnIllegalAccessAndAHangCostOneTrialEach) {
  REQUIRE_GPU();
  using enum Verdict;
  expect_one_trial_each(
      {{"crash", crashed}, {"hang", timeout}, {"idle", wrong}, {"undefined", compile_error}}, "cuda", "20s");
}

TEST_F(Survival, AnInterruptedTuneLosesNoTrialAndResumes) {
  for (const int signal : {SIGINT, SIGKILL}) {
    std::filesystem::remove(db_);
    // The hanging candidate comes last, and holds the search while it is interrupted.
    const auto first = start(faulty_tune() + Words{"--strategy", "exhaustive"}, {"FAULTS=idle,hang"});
    const auto pid = static_cast<pid_t>(parse_integer(first->read_line(60).value()).value());
    wait_until([&] { return std::filesystem::exists(db_) && forward_trials().size() >= 8; });
    const std::vector<Trial> before = forward_trials();
    kill(pid, signal);
    std::string said;
    while (const auto line = first->read_line(20)) said += *line;
    EXPECT_TRUE(first->output_ended()) << "the worker outlived its supervisor";
    EXPECT_EQ(first->finish(5), text("was killed by signal {}", signal));
    EXPECT_EQ(said.find("to resume") != std::string::npos, signal == SIGINT);

    const Outcome second = run(faulty_tune() + Words{"--strategy", "exhaustive"}, {"FAULTS=idle"});
    EXPECT_EQ(second.status, 0);
    EXPECT_THAT(second.err, HasSubstr("resuming the forward search"));
    const std::vector<Trial> after = forward_trials();
    for (const Trial& trial : before)
      EXPECT_EQ(std::ranges::count(after, trial.config, &Trial::config), 1) << trial.config;
    EXPECT_EQ(Store(db_, Access::read).runs().size(), 2U);
  }
}

TEST_F(Survival, WithLittleMemoryASmallerBatchIsTunedAndWithNoneItSaysSo) {
  const Outcome shrunk = sparsesmith(Words{"tune", "--max-memory", "1M"} + small_problem());
  EXPECT_EQ(shrunk.status, 0) << shrunk.err;
  EXPECT_THAT(shrunk.err, HasSubstr("trying a batch of"));
  EXPECT_LT(Store(db_, Access::read).winners().at(0).run.batch, 600);
  const Outcome refused = sparsesmith(Words{"tune", "--force", "--max-memory", "100K"} + small_problem());
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("that it may use"));
}

TEST_F(Survival, DeviceAllTunesEachModelOnce) {
  const Outcome outcome = run(faulty_tune("all"), {"FAKE_GPUS=Alpha,Beta,Alpha"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const std::vector<sparsesmith::Run> runs = Store(db_, Access::read).runs();
  ASSERT_EQ(runs.size(), 4U);
  EXPECT_THAT(runs[0].device, HasSubstr("Alpha"));
  EXPECT_THAT(runs[2].device, HasSubstr("Beta"));
}

TEST_F(Survival, OnTheGpuAnotherProcessesLoadMarksTheResultNoisyAndTheCleanWinnerStays) {
  REQUIRE_GPU();
  const Words tune = Words{"tune", "--budget", "3s"} + small_problem("cuda");
  ASSERT_EQ(sparsesmith(tune).status, 0);
  const Winner clean = Store(db_, Access::read).winners().at(0);
  EXPECT_EQ(clean.noise, "");

  const auto device = test_platform().open_device(0);
  const std::jthread load([&](const std::stop_token& stop) {
    const Buffer buffer = device->allocate(std::int64_t{1} << 30);
    while (!stop.stop_requested()) device->compare({buffer.get(), 1 << 28, 0, 0, 0, 1, nullptr, nullptr, 1});
  });
  const Outcome again = sparsesmith(tune + Words{"--force"});
  EXPECT_THAT(again.err, HasSubstr("other work took"));
  EXPECT_THAT(again.err, HasSubstr("the stored winners stay"));
  EXPECT_EQ(Store(db_, Access::read).winners().at(0).run.id, clean.run.id);
  EXPECT_THAT(sparsesmith(tune + Words{"--db", folder_.path("other.db")}).out, HasSubstr("result is noisy"));
}

bool is_stopped(pid_t process) {
  return read_file(text("/proc/{}/status", process)).find("(stopped)") != std::string::npos;
}

TEST_F(Survival, TimeWhileStoppedDoesNotCountAgainstACandidate) {
  // Both processes stop, as by Ctrl-Z, or the worker alone, while the pausing candidate is running.
  for (const char* fault : {"stop_both", "stop_worker"}) {
    std::filesystem::remove(db_);
    const auto tune = start(faulty_tune() + Words{"--timeout", "3s", "--strategy", "exhaustive"},
                            {text("FAULTS={}", fault)});
    const auto supervisor = static_cast<pid_t>(parse_integer(tune->read_line(60).value()).value());
    std::string said;
    while (const auto line = tune->read_line(60)) {
      said += *line + '\n';
      if (!line->starts_with("stopping ")) continue;
      const auto worker = static_cast<pid_t>(parse_integer(line->substr(9)).value());
      wait_until([&] { return is_stopped(worker); });
      std::this_thread::sleep_for(std::chrono::seconds(4));
      kill(supervisor, SIGCONT);
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      kill(worker, SIGCONT);
    }
    ASSERT_EQ(tune->finish(10), std::nullopt) << said;
    EXPECT_THAT(said, HasSubstr("stopping "));
    const std::vector<Trial> trials = forward_trials();
    EXPECT_EQ(std::ranges::count(trials, text("faulty(fault={})", fault), &Trial::config), 1) << said;
    for (const Trial& trial : trials) EXPECT_TRUE(trial.ok()) << fault << ": " << trial.log;
  }
}

}  // namespace
}  // namespace sparsesmith
