#include "tuner/device_bench.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace sparsesmith {

DeviceBench::DeviceBench(const Catalog& catalog, const Sources& sources, CompilePool& pool, Fixture& fixture,
                         ActivityLog& activity, std::optional<Loaded> partner)
    : catalog_(catalog),
      sources_(sources),
      pool_(pool),
      fixture_(fixture),
      activity_(activity),
      partner_(std::move(partner)) {}

void DeviceBench::expect(const Config& config) {
  expected_[config.text()] = pool_.start(catalog_.admit(config).value().plan, subject(config.text()));
}

bool DeviceBench::is_ready(const Config& config) {
  return std::ranges::all_of(expected_[config.text()], [](const auto& compile) {
    return compile.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

std::string DeviceBench::verify(const Loaded& loaded) {
  const Loaded* partner = partner_ ? &*partner_ : nullptr;
  return catalog_.target().problem.direction == Direction::forward ? fixture_.verify(&loaded, partner)
                                                                   : fixture_.verify(partner, &loaded);
}

void DeviceBench::judge(const Plan& plan, bool may_spill, Trial& trial) {
  Loaded loaded = pool_.load(plan, subject(trial.config));
  trial.resources = loaded.executable->resources();
  if (trial.resources.local_bytes > 0 && !may_spill) {
    trial.verdict = Verdict::spills;
    trial.log = text("uses {} bytes of local memory a thread", trial.resources.local_bytes);
    return;
  }
  // If the device is lost, the activity stays open, and so names the culprit.
  activity_.begin(Activity::run, subject(trial.config));
  trial.log = verify(loaded);
  if (trial.log.empty()) {
    sound_ = std::move(loaded);
    sound_config_ = trial.config;
  } else {
    trial.verdict = Verdict::wrong;
    // A stray write may have reached the inputs, which would fail every later candidate.
    if (sound_ && !verify(*sound_).empty())
      fail(Failure::device_lost, "{}, and it damaged the inputs", trial.log);
  }
}

Trial DeviceBench::admit(const Config& config) {
  const Plan plan = catalog_.admit(config).value().plan;
  Trial trial;
  trial.config = config.text();
  trial.source = sources_.fingerprint(plan);
  try {
    judge(plan, std::ranges::count(insisted_, config) > 0, trial);
  } catch (const Error& error) {
    if (error.kind() == Failure::device_lost || error.kind() == Failure::unavailable) throw;
    trial.verdict = error.kind() == Failure::compile         ? Verdict::compile_error
                    : error.kind() == Failure::out_of_memory ? Verdict::out_of_memory
                                                             : Verdict::launch_error;
    trial.log = error.what();
  }
  activity_.end(Activity::run, subject(trial.config));
  return trial;
}

std::vector<double> DeviceBench::time(int first, int count) {
  std::vector<LaunchGroup> samples;
  // Verification has just run batch 0, so timing starts with another.
  for (int i = first; i < first + count; ++i) samples.push_back({fixture_.launch(*sound_, i + 1)});
  activity_.begin(Activity::run, subject(sound_config_));
  fixture_.restore();
  std::vector<double> times = fixture_.device().time(samples);
  activity_.end(Activity::run, subject(sound_config_));
  return times;
}

std::string noise_after(Device& device, const Timing& timing) {
  const double widest_spread = device.info().kind == DeviceKind::cuda ? 0.08 : 0.3;
  std::string cause = device.interference();
  return cause.empty() && timing.spread > widest_spread
             ? text("its timings vary by {:.0f}%", 100 * timing.spread)
             : cause;
}

std::vector<Timing> time_lineups(Fixture& fixture, const std::vector<Lineup>& lineups, int rounds,
                                 const std::function<bool()>& out_of_time) {
  for (const Lineup& lineup : lineups) {
    for (const Loaded* loaded : lineup) fixture.reserve(loaded->plan);
  }
  const auto run_round = [&](const std::vector<std::size_t>& contenders, int round) {
    std::vector<LaunchGroup> samples;
    for (const std::size_t contender : contenders) {
      LaunchGroup& sample = samples.emplace_back();
      // Neighbours get different batches, so that none finds its indices warm.
      for (const Loaded* loaded : lineups[contender])
        sample.push_back(fixture.launch(*loaded, round + static_cast<int>(contender)));
    }
    fixture.restore();
    return fixture.device().time(samples);
  };
  return time_side_by_side(lineups.size(), rounds, run_round, out_of_time);
}

}  // namespace sparsesmith
