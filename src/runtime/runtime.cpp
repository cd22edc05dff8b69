#include "runtime/runtime.hpp"

#include <algorithm>
#include <thread>

#include "core/error.hpp"
#include "cuda/nvtx.hpp"
#include "runtime/child_process.hpp"
#include "runtime/fork_guard.hpp"

namespace sparsesmith {
namespace {

/// The variable with which a tune gets the same part of the GPU.
std::string processors_assignment(const DeviceInfo& device) {
  return text("SPARSESMITH_PROCESSORS={}", device.is_partition ? device.processors : 0);
}

}  // namespace

Runtime::Runtime(Settings settings, Platform platform, Log::Sink sink)
    : settings_(std::move(settings)),
      platform_(std::move(platform)),
      log_(settings_.log_level, std::move(sink)),
      cache_(settings_, log_, platform_.clock),
      timing_period_(settings_.timing_period),
      loader_(platform_, cache_, log_) {}

PreparedPointer Runtime::find(const Key& key) {
  const std::shared_lock lock(mutex_);
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : found->second;
}

const OpenDevice& Runtime::open(int ordinal, void* stream) {
  if (const std::shared_lock lock(mutex_); devices_.contains(ordinal)) return devices_.at(ordinal);
  const std::scoped_lock opening(opening_mutex_);
  if (devices_.contains(ordinal)) return devices_.at(ordinal);
  OpenDevice opened{ordinal, platform_.open_device(ordinal), nullptr};
  opened.device->follow(stream);
  if (ordinal != cpu_ordinal) opened.faults = std::make_unique<FaultBoard>(*opened.device);
  const std::unique_lock lock(mutex_);
  return devices_.emplace(ordinal, std::move(opened)).first->second;
}

FaultBoard* Runtime::faults_on(int ordinal) {
  const std::shared_lock lock(mutex_);
  const auto found = devices_.find(ordinal);
  return found == devices_.end() ? nullptr : found->second.faults.get();
}

void Runtime::log_unread_faults() {
  const std::shared_lock lock(mutex_);
  for (const auto& [ordinal, place] : devices_) {
    try {
      if (place.faults != nullptr) place.faults->check();
    } catch (const Error& error) {
      log_(LogLevel::error, text("in the last launches on {}, {}", device_label(ordinal), error.what()));
    }
  }
}

std::vector<Winner> Runtime::winners_for(const Device& device, const Problem& problem) {
  std::vector<Winner> winners;
  cache_.read([&](const Store& store) {
    std::ranges::move(store.winners_like(device.info().key(), problem), std::back_inserter(winners));
  });
  return winners;
}

std::vector<Choice> Runtime::choices_for(Device& device, const Problem& problem,
                                         const std::vector<Winner>& winners, bool is_frugal) const {
  const Catalog catalog = platform_.catalog(problem, device.info());
  return rank_choices(is_frugal ? catalog.frugal() : catalog, *platform_.sources, device.compiler(), winners);
}

std::int64_t Runtime::sample(Device& device, const Call& call, std::int64_t launches) {
  // Taking a sample waits for the GPU, so it is tried at six launches at most.
  constexpr std::int64_t last_look = 341;
  const bool looks_again = misses_.keep_sample(device, call, /*insists=*/false);
  return looks_again && launches < last_look && call.problem.direction == Direction::forward
             ? 4 * launches + 1
             : Prepared::never;
}

void Runtime::tune_in_child(const Call& call) {
  const std::string key = call.problem.facing(Direction::forward).key(),
                    name = text("{} {}", call.ordinal, key);
  if (const std::shared_lock lock(mutex_); tuning_was_interrupted_ || tuned_in_child_.contains(name)) return;
  try {
    if (settings_.program.empty())
      fail(Failure::unavailable, "the sparsesmith program is not beside the library");
    // The child may first wait for another rank's tune, and then have to do the work itself.
    const double budget_s = settings_.budget_s.value_or(default_budget_s), limit_s = 3 * budget_s + 180;
    if (!run_to_completion(
            {settings_.program, "tune", "--missed", key, "--db", settings_.cache_list(), "--device",
             device_label(call.ordinal), "--budget", text("{}s", budget_s), parent_flag()},
            {"SPARSESMITH_MODE=cached", settings_.nvrtc_assignment(),
             processors_assignment(open(call.ordinal, call.stream).device->info())},
            limit_s)) {
      // The program is probably about to stop, and should not have to sit through its other problems' tunes.
      if (!tuning_was_interrupted_.exchange(true))
        log_(LogLevel::warn,
             "tuning was interrupted. Its trials are saved, and misses run untuned until a reload");
      return;
    }
  } catch (const Error& error) {
    log_(LogLevel::warn, text("could not tune {}: {}. It runs untuned", key, error.what()));
  }
  const std::unique_lock lock(mutex_);
  tuned_in_child_.insert(name);
}

void Runtime::say_fallback(const Call& call, const Prepared& prepared, const std::vector<Winner>& winners,
                           bool noted) {
  const std::int64_t batch = call.args.rows / call.problem.rows_per_item();
  if (settings_.mode == Mode::off || batch == 0) return;
  const DeviceInfo& info = prepared.place.device->info();
  const std::string problem = call.problem.describe(batch), &device = info.name;
  const std::string command =
      text("`{}sparsesmith tune{}`", info.is_partition ? processors_assignment(info) + " " : "",
           call.ordinal == 0 ? "" : " --device " + device_label(call.ordinal));
  const std::string advice = noted
                                 ? text("It is noted: {} will now tune exactly that", command)
                                 : text(
                                       "To tune it, launch it with SPARSESMITH_MODE=cached and a cache that "
                                       "can be written, and then run {}",
                                       command);
  if (std::ranges::count(winners, call.problem, [](const Winner& w) { return w.run.problem; }) > 0) {
    log_.warn_once("stale",
                   text("the winner of {} on {} is from other kernels or another compiler, so a tune is "
                        "due, and until then the route is {}. {}",
                        problem, device, name_of(prepared.choice.route), advice));
  } else if (noted || !cache_.has_complained()) {
    log_.warn_once("untuned", text("{} is not tuned for {}, but runs. {}", problem, device, advice));
  }
}

bool Runtime::is_one_of_many_lengths(const Call& call) {
  constexpr std::size_t most_lengths = 4;
  const Key key{call.ordinal, call.problem.facing(Direction::forward)};
  const std::unique_lock lock(mutex_);
  if (first_lengths_.size() > most_prepared) first_lengths_.clear();
  auto& lengths = first_lengths_[{call.ordinal, call.problem.op->of_any_length(key.problem)}];
  if (lengths.size() < most_lengths) lengths.insert(key);
  return !lengths.contains(key);
}

PreparedPointer Runtime::choose_and_load(const Call& call, bool indices_are_ready) {
  const OpenDevice& place = open(call.ordinal, call.stream);
  Device& device = *place.device;
  std::vector<Winner> winners;
  const auto look_up = [&] {
    winners = winners_for(device, call.problem);
    return choices_for(device, call.problem, winners);
  };
  std::vector<Choice> choices = look_up();
  std::optional<Miss> miss;
  std::int64_t sample_after = Prepared::never;
  // Noting a miss with its sample takes far longer than a launch, so a passing length waits until it recurs.
  const bool is_passing =
      choices.front().route != Route::winner && settings_.mode != Mode::tune && is_one_of_many_lengths(call);
  if (is_passing) {
    constexpr std::int64_t recurring_launches = 16;
    if (call.problem.direction == Direction::forward) sample_after = recurring_launches;
  } else if (choices.front().route != Route::winner) {
    miss = misses_.note(device, call);
    // A stale winner's sample is as old as the winner, so a new miss takes its own.
    if (miss && (!miss->has_sample || miss->sample_is_degenerate ||
                 (miss->is_new && call.problem.direction == Direction::forward)))
      sample_after = indices_are_ready && !device.is_capturing(call.stream) ? sample(device, call, 0) : 0;
    if (settings_.mode == Mode::tune && call.args.rows > 0 && !device.is_capturing(call.stream)) {
      tune_in_child(call);
      choices = look_up();
    }
  }
  PreparedPointer prepared = loader_.load_first(place, call.problem, choices);
  const bool is_miss = choices.front().route != Route::winner;
  prepared->is_miss = is_miss && (miss || is_passing);
  prepared->sample_after = is_miss ? sample_after : Prepared::never;
  if (is_miss && !is_passing) say_fallback(call, *prepared, winners, miss.has_value());
  log_(LogLevel::info, text("{} on {}: route {}: {}: {}", prepared->texts.key, device_label(call.ordinal),
                            name_of(prepared->choice.route), prepared->texts.config, prepared->texts.reason));
  return prepared;
}

PreparedPointer Runtime::prepare_once(const Key& key, const std::function<PreparedPointer()>& load) {
  for (;;) {
    {
      const std::unique_lock lock(mutex_);
      if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second;
      const auto [claim, is_new] = claimed_.try_emplace(key, fork_generation());
      if (is_new || std::exchange(claim->second, fork_generation()) != fork_generation()) break;
    }
    // Polling leaves no waiter inside a lock or a condition variable, where a fork would strand it.
    const ForkGuard::Pause pause;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const std::shared_ptr<void> claim(nullptr, [&](void*) {
    const std::unique_lock lock(mutex_);
    claimed_.erase(key);
  });
  PreparedPointer prepared = load();
  const std::unique_lock lock(mutex_);
  keys_by_age_.push_back(key);
  by_key_[key] = prepared;
  if (keys_by_age_.size() > most_prepared) {
    by_key_.erase(keys_by_age_.front());
    keys_by_age_.pop_front();
  }
  return prepared;
}

PreparedPointer Runtime::prepare(const Call& call, bool indices_are_ready) {
  PreparedPointer known = find({call.ordinal, call.problem});
  if (known == nullptr) [[unlikely]] {
    known =
        prepare_once({call.ordinal, call.problem}, [&] { return choose_and_load(call, indices_are_ready); });
  }
  Device& device = *known->place.device;
  const std::int64_t launches = known->monitor.launches();
  if (indices_are_ready && launches >= known->sample_after.load(std::memory_order_relaxed) &&
      !device.is_capturing(call.stream) && known->sample_after.exchange(Prepared::never) != Prepared::never)
      [[unlikely]] {
    known->sample_after = sample(device, call, launches);
  }
  return known;
}

void Runtime::tune_on(const Call& call) {
  const PreparedPointer known = prepare(call, false);
  Device& device = *known->place.device;
  if (known->choice.route == Route::winner || device.is_capturing(call.stream)) return;
  misses_.keep_sample(device, call, /*insists=*/true);
  known->sample_after = Prepared::never;
}

PreparedPointer Runtime::prepare_as(const Call& call, const Choice& wish,
                                    std::span<const char* const> binding) {
  const OpenDevice& place = open(call.ordinal, call.stream);
  const Catalog catalog = platform_.catalog(call.problem, place.device->info());
  const Config& wanted = wish.candidate.config;
  std::optional<Candidate> candidate = catalog.admit(wanted);
  const bool as_tuned = candidate && wish.winner && may_serve(*wish.winner, catalog);
  // A winner's other parameters suit only lookups like those that it was tuned on.
  if (!candidate || (wish.winner && !as_tuned)) {
    Config config = catalog.guesses().front().config;
    for (const char* name : binding) {
      if (const auto found = wanted.values().find(name); found != wanted.values().end())
        config.set(name, found->second);
    }
    candidate = catalog.admit(config);
    require(candidate.has_value(), "{} cannot run {}", config.text(), call.problem.key());
  }
  return loader_.load_first(
      place, call.problem,
      {{as_tuned ? wish.route : Route::built_in, *candidate, as_tuned ? wish.winner : std::nullopt}});
}

void Runtime::launch(const Call& call) {
  const PreparedPointer usual = prepare(call, true);
  if (call.workspace_bytes >= usual->workspace_bytes(call.args)) [[likely]] {
    return launch(call, *usual);
  }
  const Problem& problem = call.problem;
  if (call.workspace_bytes < problem.op->workspace_limit(problem, call.args.rows) ||
      problem.op->extra_workspace(problem, call.args.rows) == 0)
    return launch(call, *usual);
  const Key key{call.ordinal, problem, /*is_frugal=*/true};
  const auto load = [&] {
    Device& device = *usual->place.device;
    return loader_.load_first(usual->place, problem,
                              choices_for(device, problem, winners_for(device, problem), key.is_frugal));
  };
  const PreparedPointer known = find(key), frugal = known != nullptr ? known : prepare_once(key, load);
  launch(call, call.workspace_bytes >= frugal->workspace_bytes(call.args) ? *frugal : *usual);
}

void Runtime::launch(const Call& call, const Prepared& chosen) {
  const Prepared& prepared = chosen.on(call.stream);
  if (&prepared != &chosen && !said_graph_fallback_.exchange(true)) [[unlikely]] {
    log_(LogLevel::warn, text("{}, so graphs run {} in its place", prepared.texts.reason,
                              prepared.choice.candidate.config.family()));
  }
  const std::int64_t needed = prepared.workspace_bytes(call.args);
  if (needed > 0 && (call.workspace == nullptr || call.workspace_bytes < needed)) [[unlikely]] {
    fail(Failure::workspace_too_small,
         "the workspace has {} bytes but this launch needs {}; prepare tells the size",
         call.workspace == nullptr ? 0 : call.workspace_bytes, needed);
  }
  Fault of_this_call{};
  FaultBoard* board = prepared.place.faults.get();
  call.args.fault = board == nullptr
                        ? &of_this_call
                        : &board->for_launch(call.problem.direction, call.problem.op->batch_in(call.args));
  raise_if_faulted(*call.args.fault);
  prepared.choice.candidate.plan.bind(call.args, call.workspace);
  const ProfilerRange range(prepared.texts.range_name);
  prepared.monitor.launch(*prepared.executable, call.args, call.stream,
                          timing_period_.load(std::memory_order_relaxed),
                          chosen.is_miss.load(std::memory_order_relaxed));
  call.args.fault = nullptr;
  raise_if_faulted(of_this_call);
}

void Runtime::save_activity() {
  misses_.save_costs(loader_.remembered(), /*only_if_doubled=*/false);
  for (std::size_t index = 0; const PreparedPointer prepared = activity(index); ++index) {
    LiveTiming live = prepared->live_timing();
    if (live.samples == 0) continue;
    live.launches -= prepared->saved_launches.exchange(live.launches);
    if (live.launches != 0 && !cache_.write([&](Store& store) { store.put_live(live); }))
      prepared->saved_launches -= live.launches;
  }
}

bool Runtime::refresh() {
  if (settings_.leaves_cache_alone()) return false;
  const std::vector<PreparedPointer> passes = loader_.remembered();
  misses_.save_costs(passes, /*only_if_doubled=*/true);
  for (const PreparedPointer& pass : passes) {
    if (pass->choice.route != Route::winner || timing_period_ == 0) continue;
    LiveTiming live = pass->live_timing();
    if (!has_drifted(live, tuned_us_at(*pass->choice.winner, live)) || pass->drift_is_noted.exchange(true))
      continue;
    live.launches = 0;  // `save_activity` adds them.
    cache_.write([&](Store& store) { store.put_live(live); });
    pass->sample_after = 0;
  }

  std::string stamp;
  cache_.read([&](const Store& store) { stamp += store.winners_stamp(); });
  std::unique_lock lock(mutex_);
  if (stamp.empty() || std::exchange(winners_stamp_, stamp) == stamp) return false;
  auto outdated = by_key_;
  lock.unlock();
  std::erase_if(outdated, [&](const auto& entry) {
    const auto& [key, prepared] = entry;
    Device& device = *prepared->place.device;
    const Choice best =
        choices_for(device, key.problem, winners_for(device, key.problem), key.is_frugal).front();
    // A winner that has gone from the cache is still the best that is known.
    return !best.winner || best.route > prepared->choice.route ||
           (best.route == prepared->choice.route &&
            best.candidate.config == prepared->choice.candidate.config);
  });
  lock.lock();
  for (const auto& [key, prepared] : outdated) by_key_.erase(key);
  std::erase_if(keys_by_age_, [&](const Key& key) { return outdated.contains(key); });
  return !outdated.empty();
}

void Runtime::reload() {
  const std::unique_lock lock(mutex_);
  by_key_.clear();
  keys_by_age_.clear();
  tuning_was_interrupted_ = false;
}

}  // namespace sparsesmith
