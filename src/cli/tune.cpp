#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/agenda.hpp"
#include "cli/handed_sample.hpp"
#include "cli/progress.hpp"
#include "cli/selection.hpp"
#include "cli/tune_summary.hpp"
#include "core/error.hpp"
#include "runtime/child_process.hpp"
#include "runtime/spelling.hpp"
#include "tuner/strategy.hpp"
#include "tuning/supervisor.hpp"
#include "tuning/worker.hpp"

namespace sparsesmith::cli {
namespace {

/// The exit status when another process has the GPU to itself: EX_TEMPFAIL.
constexpr int busy_status = 75;

/// It is empty unless the user has set one.
std::optional<double> budget_for_each(const Invocation& invocation) {
  const std::string& typed = invocation.options.budget;
  return typed.empty() ? invocation.settings.budget_s : parse_seconds(typed, "--budget");
}

TuningRequest request_from(const Options& options) {
  require_strategy(options.strategy);
  TuningRequest request;
  request.seed = options.seed;
  request.strategy = options.strategy;
  request.label = options.label;
  request.force = options.force;
  if (!options.max_memory.empty()) request.max_bytes = parse_bytes(options.max_memory, "--max-memory");
  return request;
}

Workload workload_of_worker(const Invocation& invocation) {
  const Options::Worker& worker = invocation.options.worker;
  Workload workload = workload_of(Problem::parse(worker.problem), worker.batch);
  if (!worker.sample.empty()) {
    workload.sample = std::make_shared<const IndexRows>(HandedSample::read(worker.sample));
    return workload;
  }
  // The flags may ask for other generated indices than the problem alone would get.
  const std::vector<Workload> named = invocation.named_workloads();
  const auto found = std::ranges::find(named, workload.problem, &Workload::problem);
  return with_kept_sample(found != named.end() ? *found : workload,
                          Store(invocation.settings.db_path, Access::read), worker.model, invocation.log);
}

int run_as_worker(const Invocation& invocation) {
  const Options::Worker& worker = invocation.options.worker;
  TuningRequest request = request_from(invocation.options);
  request.workload = workload_of_worker(invocation);
  request.budget_s = worker.budget_s;
  request.spent_s = request.budget_s - worker.seconds + (awake_seconds() - invocation.started_at);
  request.one_at_a_time = worker.one_at_a_time;
  work(invocation.platform, worker.ordinal, invocation.settings, request, stdout);
  return 0;
}

void say_interrupted(int signal) {
  constexpr std::string_view message =
      "\nsparsesmith: interrupted. The finished trials are saved; run the same command to resume.\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, message.data(), message.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Tunes one device's problems in turn.
class DeviceTune {
 public:
  /// What has passed since `started_at` counts against the first problem's budget.
  DeviceTune(const Invocation& invocation, Store& store, int ordinal, double started_at)
      : invocation_(invocation),
        store_(store),
        ordinal_(ordinal),
        device_(invocation.platform.describe(ordinal)),
        started_at_(started_at) {}

  /// Gives the exit status.
  int run(const std::vector<Workload>& named) {
    const std::optional<double> each_s = budget_for_each(invocation_);
    const bool shares = named.empty() && !each_s;
    Agenda agenda = named.empty() ? agenda_for(invocation_, store_, ordinal_, shares) : Agenda{};
    for (const Workload& workload : named) agenda.tasks.push_back({workload});
    // A tune on the CPU is mostly a first try on a machine without a GPU, and should be over soon.
    const bool is_cpu = ordinal_ == cpu_ordinal;
    const double least_s = is_cpu ? 0.5 : 2.5, end = started_at_ + 0.97 * default_budget_s / (is_cpu ? 2 : 1);
    const auto own_budget_s = [&](const Task& task) {
      return each_s.value_or(default_budget_s * task.workload.budget_share);
    };
    int status = 0;
    std::span<const Task> left = agenda.tasks;
    for (double start = started_at_; !left.empty() && status != busy_status;
         left = left.subspan(1), start = awake_seconds()) {
      if (shares && invocation_.options.missed.empty() && end - start < least_s / 2) break;
      double left_s = shares ? end - start : 0;
      for (const Task& task : left) left_s += shares ? 0 : own_budget_s(task);
      const std::string place =
          agenda.tasks.size() == 1 ? ""
                                   : text(" ({} of {}, {:.0f} s left)", agenda.tasks.size() - left.size() + 1,
                                          agenda.tasks.size(), std::max(0.0, left_s));
      status =
          std::max(status, tune(left.front(),
                                shares ? share_of_first(left, left_s, least_s) : own_budget_s(left.front()),
                                start, place));
    }
    say_left_out(agenda.negligible, "Skipped, as too small to matter beside the others");
    say_left_out(left, status == busy_status ? "Not tuned" : "Not reached within the budget");
    return status;
  }

 private:
  int tune(const Task& task, double budget_s, double start, const std::string& place) {
    const Workload& workload = task.workload;
    std::optional<HandedSample> sample;
    const auto worker_command = [&](double seconds_left, bool one_at_a_time) {
      std::vector<std::string> command{"/proc/self/exe"};
      command.insert(command.end(), invocation_.options.arguments.begin(),
                     invocation_.options.arguments.end());
      command.insert(
          command.end(),
          {"--worker-problem=" + workload.problem.key(), "--worker-model=" + device_.key(),
           text("--worker-device={}", ordinal_), text("--worker-batch={}", workload.batch),
           text("--worker-budget={}", budget_s), text("--worker-seconds={}", seconds_left), parent_flag()});
      if (sample) command.push_back("--worker-sample=" + sample->path());
      if (one_at_a_time) command.emplace_back("--worker-one-at-a-time");
      if (task.searches_again) command.emplace_back("--force");
      return command;
    };
    const std::string& timeout = invocation_.options.timeout;
    const double timeout_s = !timeout.empty()          ? parse_seconds(timeout, "--timeout")
                             : ordinal_ == cpu_ordinal ? 120
                                                       : 15;
    try {
      if (workload.sample) sample.emplace(*workload.sample);
      const TuningOutcome outcome = [&] {
        Progress progress(text("Tuning {} on {}{}", workload.title(), device_.key(), place), start, budget_s,
                          invocation_.settings.log_level);
        if (!task.reason.empty()) progress.on_note(task.reason);
        return supervise(
            invocation_.platform, store_,
            {worker_command, device_, workload.problem, budget_s - (awake_seconds() - start), timeout_s},
            progress);
      }();
      print(summary_of(outcome, device_));
      return 0;
    } catch (const Error& error) {
      // One problem's failure is no reason to leave the others untuned.
      invocation_.log(LogLevel::error, text("{}: {}", workload.title(), error.what()));
      return error.kind() == Failure::busy ? busy_status : error.kind() == Failure::invalid_argument ? 2 : 1;
    }
  }

  static void say_left_out(std::span<const Task> tasks, std::string_view heading) {
    if (tasks.empty()) return;
    print(text("{}:\n", heading));
    for (const Task& task : tasks) print(text("  {}\n", task.workload.title()));
    print("They run as they did, and the next `sparsesmith tune` takes them up.\n");
  }

  const Invocation& invocation_;
  Store& store_;
  int ordinal_;
  DeviceInfo device_;
  double started_at_;
};

}  // namespace

int tune_command(const Invocation& invocation) {
  if (invocation.options.parent != 0) end_with_parent(invocation.options.parent);
  const SuspensionWatcher watcher;
  if (!invocation.options.worker.problem.empty()) return run_as_worker(invocation);
  // Bad flags are refused here, before a file is made or a worker started.
  request_from(invocation.options);
  budget_for_each(invocation);
  if (!invocation.options.timeout.empty()) parse_seconds(invocation.options.timeout, "--timeout");
  const std::vector<Workload> named = invocation.named_workloads();
  const std::vector<int> ordinals = selected_devices(invocation);
  for (const int ordinal : ordinals)
    require_runnable(invocation.platform, invocation.platform.describe(ordinal), named);
  Store store = invocation.caches(invocation.write_access());
  std::signal(SIGINT, say_interrupted);

  int status = 0;
  double started_at = invocation.started_at;
  for (const int ordinal : ordinals) {
    status = std::max(status, DeviceTune(invocation, store, ordinal, started_at).run(named));
    started_at = awake_seconds();
  }
  return status;
}

}  // namespace sparsesmith::cli
