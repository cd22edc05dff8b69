#include "report/results.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/text.hpp"

namespace sparsesmith {
namespace {

std::string key_of(const std::string& device, const Problem& problem) {
  return device + '\n' + problem.key();
}

std::vector<Result> collect_results(const Store& store, const Filter& filter) {
  std::vector<std::array<std::optional<Result>, 2>> pairs;
  std::map<std::string, std::size_t> places;
  const auto offer = [&](const Run& run, const Winner* winner) {
    if (!filter.admits(run)) return;
    const auto [place, is_new] =
        places.emplace(key_of(run.device, run.problem.facing(Direction::forward)), pairs.size());
    auto& held = (is_new ? pairs.emplace_back() : pairs[place->second])
                     .at(static_cast<std::size_t>(run.problem.direction));
    if (held && held->winner.has_value() == (winner != nullptr) && held->run.started_at > run.started_at)
      return;
    held = {run, winner == nullptr ? std::nullopt : std::optional(*winner), {}};
  };
  for (const Run& run : store.runs()) offer(run, nullptr);
  for (const Winner& winner : store.winners()) offer(winner.run, &winner);
  std::vector<Result> results;
  for (auto& pair : pairs) {
    for (std::optional<Result>& result : pair) {
      if (!result) continue;
      result->trials = store.trials(result->run.id);
      results.push_back(std::move(*result));
    }
  }
  return results;
}

std::vector<Live> collect_live(const Store& store, const Filter& filter, const std::vector<Result>& results) {
  std::vector<Live> all;
  for (const LiveTiming& timing : store.live()) {
    const auto result = std::ranges::find_if(results, [&](const Result& r) {
      return r.run.problem == timing.problem && r.run.device == timing.device;
    });
    Run untuned;
    untuned.device = timing.device;
    untuned.problem = timing.problem;
    if (result == results.end() && !filter.admits(untuned)) continue;
    Live& live = all.emplace_back(Live{timing});
    if (result != results.end() && result->winner) live.tuned_us = tuned_us_at(*result->winner, timing);
  }
  return all;
}

}  // namespace

bool Filter::admits(const Run& run) const {
  return lower_case(run.device).find(lower_case(device)) != std::string::npos &&
         (op == nullptr || op == run.problem.op) &&
         (presets.empty() || std::ranges::count(presets, run.preset) > 0) &&
         (label.empty() || label == run.label);
}

double Result::rate() const {
  return winner && winner->timing.time_us > 0 ? 1e6 * static_cast<double>(run.batch) / winner->timing.time_us
                                              : 0;
}

const Trial* Result::winning_trial() const {
  const auto found = std::ranges::find_if(
      trials, [&](const Trial& trial) { return winner && trial.ok() && trial.config == winner->config; });
  return found == trials.end() ? nullptr : &*found;
}

std::vector<std::pair<std::string, std::string>> Result::marks() const {
  if (!winner) return {{"no winner", "The search failed, was interrupted, or has been superseded."}};
  std::vector<std::pair<std::string, std::string>> all;
  if (!winner->noise.empty())
    all.emplace_back("noisy", text("While it was timed, {}. Run `sparsesmith tune` when the device is quiet.",
                                   winner->noise));
  if (const std::string wait = wait_note(run); !wait.empty()) all.emplace_back("waits", wait);
  if (stale)
    all.emplace_back("stale", "The kernels have changed since it was timed. Run `sparsesmith tune`.");
  return all;
}

Report collect_report(const Store& store, const Filter& filter) {
  Report report{collect_results(store, filter), {}, {}};
  report.live = collect_live(store, filter, report.results);
  report.why_empty =
      filter.empty() || store.runs().empty()
          ? "Nothing has been tuned yet. Run `sparsesmith tune`, or name another cache with --db."
          : "No result matches the filters. `sparsesmith db list` shows what there is.";
  return report;
}

std::string title_of(const Run& run) {
  const std::string shape = run.problem.describe(run.batch);
  return run.preset.empty() ? shape : text("{} ({})", run.preset, shape);
}

std::string wait_note(const Run& run) {
  const double wait_us = number_in(run, "wait_us");
  if (wait_us == 0) return "";
  return text(
      "The {} winner waits for the GPU. A wait took {:.0f} us of its time, and idles the GPU for longer in a "
      "Python trainer.",
      name_of(run.problem.direction), wait_us);
}

Bandwidth bandwidth_of(const Result& result) {
  const Run& run = result.run;
  if (!result.winner || !(result.winner->timing.time_us > 0)) return {};
  const BytesMoved bytes = bytes_moved(run, static_cast<double>(run.batch), result.winner->config);
  if (bytes.useful == 0 || bytes.least_memory == 0) return {};
  const double l1 = number_in(run, "l1_ceiling"), memory = number_in(run, "memory_ceiling"),
               time = result.winner->timing.time_us;
  return {bytes.useful / time, bytes.least_memory / time,
          l1 > 0 && memory > 0 ? std::max(bytes.through_l1 / l1, bytes.least_memory / memory) : 0};
}

std::vector<FamilyTally> families_of(const Result& result) {
  std::map<std::string, FamilyTally> by_name;
  for (const Trial& trial : result.trials) {
    FamilyTally& tally = by_name[family_of(trial.config)];
    ++tally.trials;
    if (!trial.ok()) ++(trial.verdict == Verdict::spills ? tally.spilling : tally.failed);
    if (trial.ok() && (tally.best_us == 0 || trial.timing.time_us < tally.best_us))
      tally.best_us = trial.timing.time_us;
  }
  std::vector<FamilyTally> tallies;
  tallies.reserve(by_name.size());
  for (auto& [family, tally] : by_name) tallies.emplace_back(std::move(tally)).family = family;
  std::ranges::stable_sort(
      tallies, {}, [](const FamilyTally& tally) { return tally.best_us > 0 ? tally.best_us : HUGE_VAL; });
  return tallies;
}

}  // namespace sparsesmith
