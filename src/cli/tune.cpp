#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "cli/progress.hpp"
#include "cli/selection.hpp"
#include "core/error.hpp"
#include "report/results.hpp"
#include "report/tables.hpp"
#include "runtime/child_process.hpp"
#include "runtime/spelling.hpp"
#include "tuner/strategy.hpp"
#include "tuning/supervisor.hpp"
#include "tuning/worker.hpp"

namespace sparsesmith::cli {
namespace {

/// A bare tune on the CPU is mostly a first try on a machine without a GPU, and should be over soon.
double budget_on(int ordinal, const Invocation& invocation, const Workload& workload) {
  const Options& options = invocation.options;
  if (!options.budget.empty()) return parse_seconds(options.budget, "--budget");
  const bool first_try = ordinal == cpu_ordinal && options.problem.empty() && options.missed.empty();
  return invocation.settings.budget_s.value_or(default_budget_s * workload.budget_share /
                                               (first_try ? 2 : 1));
}

TuningRequest request_from(const Invocation& invocation, int ordinal, const Workload& workload) {
  const Options& options = invocation.options;
  require_strategy(options.strategy);
  TuningRequest request;
  request.workload = workload;
  request.budget_s = budget_on(ordinal, invocation, workload);
  request.seed = options.seed;
  request.strategy = options.strategy;
  request.label = options.label;
  request.force = options.force;
  if (!options.max_memory.empty()) request.max_bytes = parse_bytes(options.max_memory, "--max-memory");
  return request;
}

std::vector<Workload> workloads_for(const Invocation& invocation, const std::vector<Workload>& named,
                                    const Store& store, const DeviceInfo& device) {
  if (!named.empty()) return named;
  std::vector<Workload> missed = missed_workloads(store, device, invocation.log);
  if (const std::string& key = invocation.options.missed; !key.empty()) {
    const Problem wanted = Problem::parse(key).facing(Direction::forward);
    std::erase_if(missed, [&](const Workload& workload) { return workload.problem != wanted; });
    return missed;
  }
  return missed.empty() ? fallback_workloads(device) : missed;
}

int run_as_worker(const Invocation& invocation) {
  const Options::Worker& worker = invocation.options.worker;
  const Problem problem = Problem::parse(worker.problem);
  // The supervisor has made any remarks on the sample already.
  std::vector<Workload> workloads = named_workloads(invocation.options.problem, Log(LogLevel::error));
  if (workloads.empty()) {
    const DeviceInfo device = invocation.platform.describe(worker.ordinal);
    workloads =
        missed_workloads(Store(invocation.settings.db_path, Access::read), device, Log(LogLevel::error));
    std::ranges::move(fallback_workloads(device), std::back_inserter(workloads));
  }
  // A miss may have been tuned and forgotten by another process since the supervisor saw it.
  workloads.push_back(workload_of(problem, problem.bucket));
  TuningRequest request =
      request_from(invocation, worker.ordinal, *std::ranges::find(workloads, problem, &Workload::problem));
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

std::string summary_of(const TuningOutcome& outcome, const DeviceInfo& device) {
  const Winner &forward = outcome.winners.front(), &backward = outcome.winners.back();
  Table table({"pass", ">winner", ">default", text(">{}", yardstick_heading(*forward.run.problem.op)),
               ">speed-up", "kernel"});
  const auto add = [&](std::string_view pass, double winner, double built_in, double yardstick,
                       const std::string& kernel) {
    table.add({std::string(pass), time_text(winner), time_text(built_in), time_text(yardstick),
               speedup_text(yardstick > 0 ? yardstick : built_in, winner), kernel});
  };
  std::string remarks;
  for (const Winner& winner : outcome.winners) {
    add(name_of(winner.run.problem.direction), winner.timing.time_us, winner.default_us, winner.yardstick_us,
        winner.config);
    if (winner.default_us > 0 && winner.timing.time_us > 1.01 * winner.default_us) {
      remarks += text("The {} winner is slower than the default alone, but faster with its partner.\n",
                      name_of(winner.run.problem.direction));
    }
    if (!winner.noise.empty()) {
      remarks += text("The {} result is noisy: {}. Tune again with --force when the device is quiet.\n",
                      name_of(winner.run.problem.direction), printable(winner.noise));
    }
  }
  const auto both = [](double a, double b) { return a > 0 && b > 0 ? a + b : 0; };
  if (outcome.winners.size() > 1)
    add("both", forward.timing.time_us + backward.timing.time_us,
        both(forward.default_us, backward.default_us), both(forward.yardstick_us, backward.yardstick_us),
        forward.yardstick_us > 0 ? text("(speed-up over {})", forward.run.problem.op->declared.yardstick)
                                 : "(speed-up over the default)");
  if (!outcome.searched) remarks += "Already tuned; --force searches again.\n";
  return text("{} on {}, {}\n{}{}\n", printable(title_of(forward.run)), device.key(),
              forward.run.real_sample ? "real indices" : "generated indices", table.text(), remarks);
}

TuningOutcome tune_one(const Invocation& invocation, Store& store, int ordinal, const Workload& workload,
                       double budget_s) {
  const DeviceInfo device = invocation.platform.describe(ordinal);
  const auto worker_command = [&](double seconds_left, bool one_at_a_time) {
    std::vector<std::string> command{"/proc/self/exe"};
    command.insert(command.end(), invocation.options.arguments.begin(), invocation.options.arguments.end());
    command.insert(command.end(),
                   {"--worker-problem=" + workload.problem.key(), text("--worker-device={}", ordinal),
                    text("--worker-seconds={}", seconds_left), parent_flag()});
    if (one_at_a_time) command.emplace_back("--worker-one-at-a-time");
    return command;
  };
  const std::string& timeout = invocation.options.timeout;
  const double timeout_s = !timeout.empty()         ? parse_seconds(timeout, "--timeout")
                           : ordinal == cpu_ordinal ? 120
                                                    : 15;
  Progress progress(text("Tuning {} on {}", workload.title(), device.key()), budget_s,
                    invocation.settings.log_level);
  return supervise(invocation.platform, store,
                   {worker_command, device, workload.problem, budget_s, timeout_s}, progress);
}

}  // namespace

int tune_command(const Invocation& invocation) {
  if (invocation.options.parent != 0) end_with_parent(invocation.options.parent);
  const SuspensionWatcher watcher;
  if (!invocation.options.worker.problem.empty()) return run_as_worker(invocation);
  // Bad flags are refused here, before a file is made or a worker started.
  request_from(invocation, cpu_ordinal, {});
  if (!invocation.options.timeout.empty()) parse_seconds(invocation.options.timeout, "--timeout");
  const std::vector<Workload> named = named_workloads(invocation.options.problem, invocation.log);
  const std::vector<int> ordinals = selected_devices(invocation);
  for (const int ordinal : ordinals)
    require_runnable(invocation.platform, invocation.platform.describe(ordinal), named);
  Store store = invocation.caches(invocation.write_access());
  std::signal(SIGINT, say_interrupted);

  int status = 0;
  // Reading a sample and waking the driver count against the first problem's budget.
  double spent_s = awake_seconds() - invocation.started_at;
  for (const int ordinal : ordinals) {
    const DeviceInfo device = invocation.platform.describe(ordinal);
    for (const Workload& workload : workloads_for(invocation, named, store, device)) {
      const double budget_s = budget_on(ordinal, invocation, workload);
      try {
        print(summary_of(tune_one(invocation, store, ordinal, workload, budget_s - std::exchange(spent_s, 0)),
                         device));
      } catch (const Error& error) {
        // One problem's failure is no reason to leave the others untuned.
        invocation.log(LogLevel::error, text("{}: {}", workload.title(), error.what()));
        status = std::max(status, error.kind() == Failure::invalid_argument ? 2 : 1);
      }
    }
  }
  return status;
}

}  // namespace sparsesmith::cli
