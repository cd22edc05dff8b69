#include "cli/agenda.hpp"

#include <algorithm>
#include <numeric>

#include "cli/selection.hpp"
#include "core/error.hpp"
#include "tuning/tuning_job.hpp"
#include "workload/presets.hpp"

namespace sparsesmith::cli {
namespace {

/// A rough time for one launch of each pass, from the bytes that it moves.
double estimated_us(const Workload& workload, const DeviceInfo& device) {
  const bool is_gpu = device.kind == DeviceKind::cuda;
  const double launch_us = 10, memory_rate = is_gpu ? 2e6 : 1e4, cache_rate = 6 * memory_rate;
  const Problem& problem = workload.problem;
  const double items = static_cast<double>(workload.batch), length = workload.profile.mean_length;
  const double table_rows =
      static_cast<double>(problem.op->index_shape(problem).value_or(IndexShape{}).table_rows);
  double time_us = 0;
  for (const Direction direction : problem.directions()) {
    const BytesMoved bytes = problem.op->bytes_moved(
        problem.facing(direction), {items, length, std::min(items * length, table_rows)}, "");
    time_us += launch_us + std::max(bytes.useful / cache_rate, bytes.least_memory / memory_rate);
  }
  return time_us;
}

double total_cost(std::span<const Task> tasks) {
  return std::accumulate(tasks.begin(), tasks.end(), 0.0,
                         [](double sum, const Task& task) { return sum + task.cost_us; });
}

/// The cheapest tasks go while each costs under a hundredth of the costliest, and all of them a fiftieth of
/// the whole.
void set_negligible_aside(Agenda& agenda) {
  double allowance = total_cost(agenda.tasks) / 50;
  for (auto& tasks = agenda.tasks; tasks.back().cost_us < std::min(allowance, tasks.front().cost_us / 100);
       tasks.pop_back()) {
    allowance -= tasks.back().cost_us;
    agenda.negligible.insert(agenda.negligible.begin(), tasks.back());
  }
}

class AgendaMaker {
 public:
  AgendaMaker(const Invocation& invocation, const Store& store, int ordinal)
      : invocation_(invocation),
        store_(store),
        ordinal_(ordinal),
        device_(invocation.platform.describe(ordinal)) {}

  void add_misses(const std::vector<Miss>& misses) {
    for (const Miss& miss : misses) {
      if (miss.device != device_.key() || miss.batch < 1 || batch_bucket(miss.batch) != miss.problem.bucket)
        continue;
      if (has(miss.problem)) continue;
      const Workload workload = workload_of(miss.problem, miss.batch);
      const double launches = std::max(1.0, static_cast<double>(miss.launches));
      most_launches_ = std::max(most_launches_, launches);
      add(workload, miss.cost_us > 0 ? miss.cost_us : launches * estimated_us(workload, device_));
    }
  }

  /// A problem that no trainer has missed counts as launched a tenth as often as the most frequent miss.
  void add_winners() {
    for (const Workload& workload : tuned_workloads(store_, device_)) {
      if (!has(workload.problem) && (invocation_.options.force || !doubt_about(workload).empty()))
        add(workload, std::max(1.0, most_launches_ / 10) * estimated_us(workload, device_));
    }
  }

  void add_fallback() {
    std::vector<Workload> workloads = fallback_workloads(device_);
    if (device_.kind == DeviceKind::cuda) std::ranges::copy(step_workloads(), std::back_inserter(workloads));
    for (const Workload& workload : workloads) add(workload, estimated_us(workload, device_));
  }

  std::vector<Task> tasks;

 private:
  bool has(const Problem& problem) const {
    return std::ranges::any_of(tasks, [&](const Task& task) { return task.workload.problem == problem; });
  }

  void add(const Workload& workload, double cost_us) {
    const std::string doubt = doubt_about(workload);
    tasks.push_back({workload, cost_us, !doubt.empty() && doubt != stale, doubt});
  }

  /// It is empty if the problem has no winners, or sound ones.
  std::string doubt_about(const Workload& workload) {
    const auto stored = store_.winners_like(device_.key(), workload.problem);
    if (std::ranges::count(stored, workload.problem,
                           [](const Winner& winner) { return winner.run.problem; }) == 0)
      return "";
    if (!compiler_) compiler_ = invocation_.platform.open_device(ordinal_)->compiler();
    const auto winners = settled_winners(invocation_.platform, device_, *compiler_, store_, workload);
    if (!winners) return stale;
    for (const Winner& winner : *winners) {
      if (!winner.noise.empty()) return "its winner was timed with noise";
      if (std::ranges::any_of(
              live_, [&](const LiveTiming& live) { return has_drifted(live, tuned_us_at(winner, live)); }))
        return "its time in a trainer has drifted";
    }
    return "";
  }

  static constexpr const char* stale = "its winner is from other kernels or another compiler";

  const Invocation& invocation_;
  const Store& store_;
  int ordinal_;
  DeviceInfo device_;
  std::vector<LiveTiming> live_ = store_.live();
  std::optional<std::string> compiler_;
  double most_launches_ = 1;
};

}  // namespace

Agenda agenda_for(const Invocation& invocation, const Store& store, int ordinal, bool shares_budget) {
  const std::vector<std::string>& names = invocation.options.missed;
  AgendaMaker maker(invocation, store, ordinal);
  maker.add_misses(names.empty() ? store.misses() : misses_named(store, names));
  if (names.empty()) maker.add_winners();
  const bool falls_back = names.empty() && maker.tasks.empty();
  if (falls_back) maker.add_fallback();
  Agenda agenda{std::move(maker.tasks), {}};
  std::ranges::stable_sort(agenda.tasks, std::greater{}, &Task::cost_us);
  if (shares_budget && names.empty() && !falls_back) set_negligible_aside(agenda);
  return agenda;
}

double share_of_first(std::span<const Task> tasks, double left_s, double least_s) {
  const double spare_s = left_s - least_s * static_cast<double>(tasks.size());
  // If the budget cannot give every problem its minimum, it is split evenly, but no share is less than half
  // that minimum.
  if (spare_s < 0) return std::max(least_s / 2, left_s / static_cast<double>(tasks.size()));
  return least_s + spare_s * tasks.front().cost_us / total_cost(tasks);
}

std::vector<Miss> misses_named(const Store& store, const std::vector<std::string>& names) {
  const std::vector<Miss> all = store.misses();
  std::vector<Miss> named;
  for (const std::string& name : names) {
    if (name.find('=') != std::string::npos) {
      const Problem problem = Problem::parse(name).facing(Direction::forward);
      std::ranges::copy_if(all, std::back_inserter(named),
                           [&](const Miss& miss) { return miss.problem == problem; });
      continue;
    }
    for (const std::string& number : split(name, ',')) {
      const auto found = std::ranges::find(all, parse_integer(number).value_or(-1), &Miss::number);
      require(found != all.end(), "no miss has the number '{}'; `sparsesmith db list` shows them",
              excerpt(number));
      named.push_back(*found);
    }
  }
  return named;
}

}  // namespace sparsesmith::cli
