#include "tuning/supervisor.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "runtime/child_process.hpp"

namespace sparsesmith {
namespace {

using Json = nlohmann::json;

constexpr int most_workers = 64;

struct OpenActivity {
  Activity activity;
  Subject subject;
  double since;  ///< On the clock of the worker's ChildProcess.
};

/// How one worker ended.
struct Ending {
  Verdict verdict = Verdict::crashed;
  std::string cause;
  std::vector<OpenActivity> suspects;
};

class Supervisor {
 public:
  Supervisor(const Platform& platform, Store& store, const Supervision& supervision, TuningObserver& observer)
      : platform_(platform), store_(store), supervision_(supervision), observer_(observer) {}

  TuningOutcome run() {
    bool one_at_a_time = false;
    std::string last_cause;
    for (int workers = 0; workers < most_workers; ++workers) {
      const double left_s = std::max(0.001, start_ + supervision_.budget_s - platform_.clock());
      const Ending ending = follow(ChildProcess(supervision_.worker_command(left_s, one_at_a_time)));
      if (outcome_) return *outcome_;
      last_cause = ending.cause;
      // A default starts to compile before its run is stored, and until then cannot be blamed.
      if (ending.suspects.size() == 1 && runs_.contains(ending.suspects.front().subject.direction)) {
        blame(ending.suspects.front(), ending);
        one_at_a_time = false;
      } else if (std::exchange(one_at_a_time, true)) {
        break;
      } else {
        observer_.on_note(text("{}; going on with one candidate at a time, to find the cause", ending.cause));
      }
    }
    fail(Failure::tuning, "{}. The finished trials are saved, and the next tune resumes from them",
         last_cause);
  }

 private:
  Ending follow(ChildProcess&& worker) {
    // Set-up and the wait for another process's tune are silent, but not endless.
    const double silence_s = 2 * supervision_.budget_s + 600;
    Ending ending;
    std::vector<OpenActivity>& open = ending.suspects;
    while (!outcome_ && ending.cause.empty()) {
      const double wait_s =
          open.empty() ? silence_s : open.front().since + supervision_.timeout_s - worker.seconds();
      if (const auto line = worker.read_line(wait_s)) {
        take(*line, worker.seconds(), ending);
      } else if (worker.output_ended()) {
        ending.cause = "the worker " + worker.finish(10).value_or("ended early");
      } else {
        ending.verdict = Verdict::timeout;
        ending.cause =
            text("the worker did not answer in {:g} s", open.empty() ? silence_s : supervision_.timeout_s);
        open.resize(std::min<std::size_t>(open.size(), 1));
        return ending;
      }
    }
    worker.finish(10);
    return ending;
  }

  void take(const std::string& line, double now, Ending& ending) {
    const Json event = Json::parse(line, nullptr, false);
    if (!event.is_object() || !event.contains("event")) return;  // A profiler's or a driver's own output.
    const std::string kind = event["event"];
    if (kind == "begin" || kind == "end") {
      track(kind == "begin", {event["activity"], {event["direction"], event["config"]}, now},
            ending.suspects);
    } else if (kind == "run") {
      const Problem problem = Problem::parse(event["problem"].get<std::string>());
      runs_[problem.direction] = {event["id"], problem};
    } else if (kind == "trial") {
      Trial trial;
      trial.config = event["config"];
      trial.verdict = event["verdict"];
      trial.timing.time_us = event["time_us"];
      trial.log = event["log"];
      observer_.on_trial(event["direction"], trial);
    } else if (kind == "note") {
      observer_.on_note(event["text"]);
    } else if (kind == "done") {
      outcome_ = {stored_winners(event["compiler"], event["bucket"]), event["searched"]};
    } else if (event["kind"] == Failure::device_lost) {
      ending.cause = event["text"];
      std::erase_if(ending.suspects, [](const OpenActivity& open) { return open.activity != Activity::run; });
    } else {
      throw Error(event["kind"], event["text"]);
    }
  }

  static void track(bool begins, OpenActivity activity, std::vector<OpenActivity>& open) {
    if (begins) return open.push_back(std::move(activity));
    const auto found = std::ranges::find_if(open, [&](const OpenActivity& other) {
      return other.activity == activity.activity && other.subject == activity.subject;
    });
    if (found != open.end()) open.erase(found);
  }

  void blame(const OpenActivity& culprit, const Ending& ending) {
    const auto& [run, problem] = runs_.at(culprit.subject.direction);
    Trial trial;
    trial.config = culprit.subject.config;
    const auto candidate =
        platform_.catalog(problem, supervision_.device).admit(std::string_view(trial.config));
    trial.source = platform_.sources->fingerprint(candidate.value().plan);
    trial.verdict = ending.verdict;
    trial.log = text("while it was {}: {}", culprit.activity == Activity::run ? "running" : "compiling",
                     ending.cause);
    for (const Trial& earlier : store_.trials(run))
      trial.elapsed_s = std::max(trial.elapsed_s, earlier.elapsed_s);
    store_.add_trial(run, trial);
    observer_.on_trial(culprit.subject.direction, trial);
  }

  Winners stored_winners(const std::string& compiler, std::int64_t bucket) const {
    Workload tuned;
    tuned.problem = supervision_.problem;
    tuned.problem.bucket = bucket;
    const auto winners = settled_winners(platform_, supervision_.device, compiler, store_, tuned);
    if (!winners)
      fail(Failure::store, "the winners have gone from {}; was it replaced meanwhile?", store_.path());
    return *winners;
  }

  const Platform& platform_;
  Store& store_;
  const Supervision& supervision_;
  TuningObserver& observer_;
  double start_ = platform_.clock();
  std::map<Direction, std::pair<std::int64_t, Problem>> runs_;
  std::optional<TuningOutcome> outcome_;
};

}  // namespace

TuningOutcome supervise(const Platform& platform, Store& store, const Supervision& supervision,
                        TuningObserver& observer) {
  return Supervisor(platform, store, supervision, observer).run();
}

}  // namespace sparsesmith
