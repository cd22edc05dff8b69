#include "runtime/runtime.hpp"

#include <algorithm>
#include <future>

#include "core/error.hpp"
#include "cuda/nvtx.hpp"
#include "kernels/registry.hpp"
#include "runtime/child_process.hpp"
#include "workload/sample.hpp"

namespace sparsesmith {
namespace {

LiveTiming live_timing_of(const Prepared& prepared) {
  const Monitor::Reading reading = prepared.monitor.read();
  const double batch = reading.rows / prepared.problem.views();
  // A launch never reads its indices on the host, so their number is taken from those that were tuned on.
  const double bytes = prepared.choice.winner ? gathered_bytes(prepared.choice.winner->run, batch) : 0;
  return {prepared.device_key,
          prepared.problem,
          prepared.config,
          std::string(name_of(prepared.choice.route)),
          reading.launches,
          batch,
          reading.time_us + (reading.samples > 0 && prepared.executable->waits() ? wait_charge_us : 0),
          reading.samples,
          bytes};
}

}  // namespace

Prepared::Prepared(const Problem& for_problem, int on_ordinal, Device& opened, Choice chosen,
                   std::unique_ptr<Executable> loaded)
    : problem(for_problem),
      ordinal(on_ordinal),
      choice(std::move(chosen)),
      device_key(opened.info().key()),
      key(problem.key()),
      config(choice.candidate.config.text()),
      reason(choice.reason()),
      range_name(text("sparsesmith {} {} ({})", name_of(problem.op), name_of(problem.direction),
                      choice.candidate.config.family())),
      executable(std::move(loaded)),
      device(opened),
      fault(device.fault()),
      monitor(device) {}

Runtime::Runtime(Settings settings, Platform platform, Log::Sink sink)
    : settings_(std::move(settings)),
      platform_(std::move(platform)),
      log_(settings_.log_level, std::move(sink)),
      timing_period_(settings_.timing_period),
      cache_(settings_, log_, platform_.clock) {}

const Prepared* Runtime::find(const Call& call) {
  const std::shared_lock lock(lookup_mutex_);
  const auto found = by_key_.find({call.ordinal, call.problem});
  return found == by_key_.end() ? nullptr : found->second;
}

Device& Runtime::device(int ordinal) {
  if (!devices_.contains(ordinal)) {
    std::unique_ptr<Device> opened = platform_.open_device(ordinal);
    const std::unique_lock lock(lookup_mutex_);
    devices_[ordinal] = std::move(opened);
  }
  return *devices_.at(ordinal);
}

std::vector<Choice> Runtime::choices_for(Device& device, const Problem& problem) {
  std::vector<Winner> winners;
  cache_.read([&](const Store& store) {
    std::ranges::move(store.winners_like(device.info().key(), problem), std::back_inserter(winners));
  });
  return rank_choices(platform_.catalog(problem, device.info()), *platform_.sources, device.compiler(),
                      winners);
}

Binaries Runtime::binaries_for(Device& device, const Choice& choice) {
  if (device.info().kind == DeviceKind::cpu) return {};
  const int architecture = device.info().architecture;
  const std::string compiler = device.compiler();
  const std::vector<Step>& steps = choice.candidate.plan.steps;
  Binaries binaries(steps.size());
  std::vector<std::string> sources(steps.size());
  std::vector<std::future<Binary>> compiling(steps.size());
  const auto key_of = [&](std::size_t i) { return text("{} {}", architecture, sources[i]); };
  for (std::size_t i = 0; i < steps.size(); ++i) {
    sources[i] = platform_.sources->fingerprint(steps[i].kernel);
    if (const auto found = compiled_.find(key_of(i)); found != compiled_.end()) {
      binaries[i] = found->second;
      continue;
    }
    cache_.read([&](const Store& store) {
      for (Binary& stored : store.binaries(sources[i], architecture)) {
        // Another compiler's cubin is better than none, but may be too new for this driver.
        if (stored.compiler == compiler || (compiler.empty() && !binaries[i]))
          binaries[i] = std::make_shared<Binary>(std::move(stored));
      }
    });
    if (!binaries[i])
      compiling[i] = std::async(std::launch::async, [&, i] { return device.compile(steps[i].kernel); });
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (compiling[i].valid()) {
      binaries[i] = std::make_shared<Binary>(compiling[i].get());
      log_(LogLevel::debug, text("compiled {}", steps[i].kernel.name));
      cache_.write([&](Store& store) { store.put_binary(sources[i], architecture, *binaries[i]); });
    }
    compiled_[key_of(i)] = binaries[i];
  }
  return binaries;
}

Prepared& Runtime::load_first(Device& device, const Call& call, std::vector<Choice> choices) {
  std::exception_ptr first_failure;
  for (Choice& choice : choices) {
    const std::string config = choice.candidate.config.text();
    try {
      auto executable = device.load(choice.candidate.plan, binaries_for(device, choice));
      return prepared_.emplace_back(call.problem, call.ordinal, device, std::move(choice),
                                    std::move(executable));
    } catch (const Error& error) {
      if (error.kind() == Failure::device_lost) throw;
      log_(error.kind() == Failure::unavailable ? LogLevel::debug : LogLevel::warn,
           text("cannot use {}: {}", config, error.what()));
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  std::rethrow_exception(first_failure);
}

bool Runtime::note_miss(Device& device, const Call& call, bool indices_are_ready) {
  Miss miss{device.info().key(), call.problem.facing(Direction::forward),
            call.args.rows / call.problem.views()};
  if (miss.batch == 0 || !cache_.write([&](Store& store) { miss = store.note_miss(miss); })) return false;
  if (settings_.mode == Mode::cached && !std::exchange(announced_miss_, true)) {
    log_(
        LogLevel::warn,
        text("{} is not tuned for {}. It runs, and is noted: `sparsesmith tune{}` will now tune exactly that",
             call.problem.describe(miss.batch), device.info().name,
             call.ordinal == 0 ? "" : " --device " + device_label(call.ordinal)));
  }
  if (miss.has_sample) return false;
  if (!indices_are_ready || device.is_capturing(call.stream)) return true;
  if (const auto rows = operation_of(call.problem.op).capture(device, call.problem, call.args, call.stream)) {
    const std::string packed = pack_rows(*rows);
    cache_.write([&](Store& store) { store.put_sample(miss, packed); });
  }
  return false;
}

void Runtime::tune_in_child(const Call& call) {
  const std::string key = call.problem.facing(Direction::forward).key();
  if (!tuned_in_child_.insert(text("{} {}", call.ordinal, key)).second) return;
  try {
    if (settings_.program.empty())
      fail(Failure::unavailable, "the sparsesmith program is not beside the library");
    // The child may first wait for another rank's tune, and then have to do the work itself.
    const double budget_s = settings_.budget_s.value_or(default_budget_s), limit_s = 3 * budget_s + 180;
    run_to_completion({settings_.program, "tune", "--missed", key, "--db", settings_.cache_list(), "--device",
                       device_label(call.ordinal), "--budget", text("{}s", budget_s)},
                      {"SPARSESMITH_MODE=cached", settings_.nvrtc_assignment()}, limit_s);
  } catch (const Error& error) {
    log_(LogLevel::warn, text("could not tune {}: {}. It runs untuned", key, error.what()));
  }
}

const Prepared& Runtime::prepare(const Call& call, bool indices_are_ready) {
  const Prepared* known = find(call);
  if (known != nullptr && !(indices_are_ready && known->wants_sample.load(std::memory_order_relaxed)))
      [[likely]] {
    return *known;
  }
  const std::scoped_lock preparing(preparation_mutex_);
  Device& opened = device(call.ordinal);
  if (known = find(call); known != nullptr) {
    if (indices_are_ready && known->wants_sample && !opened.is_capturing(call.stream)) {
      known->wants_sample = note_miss(opened, call, true);
    }
    return *known;
  }

  std::vector<Choice> choices = choices_for(opened, call.problem);
  bool wants_sample = false;
  if (choices.front().route != Route::winner) {
    wants_sample = note_miss(opened, call, indices_are_ready);
    if (settings_.mode == Mode::tune && call.args.rows > 0 && !opened.is_capturing(call.stream)) {
      tune_in_child(call);
      choices = choices_for(opened, call.problem);
    }
  }
  Prepared& prepared = load_first(opened, call, choices);
  if (prepared.executable->waits()) {
    std::erase_if(choices, [](const Choice& choice) { return choice.candidate.plan.waits(); });
    Prepared& stand_in = load_first(opened, call, std::move(choices));
    stand_in.reason =
        text("{} waits for the GPU, which a graph cannot", prepared.choice.candidate.config.family());
    prepared.in_graphs = &stand_in;
  }
  prepared.wants_sample = wants_sample && prepared.choice.route != Route::winner;
  log_(LogLevel::info, text("{} on {}: route {}: {}: {}", call.problem.key(), device_label(call.ordinal),
                            name_of(prepared.choice.route), prepared.config, prepared.reason));
  const std::unique_lock lock(lookup_mutex_);
  by_key_[{call.ordinal, call.problem}] = &prepared;
  return prepared;
}

Device& Runtime::open(int ordinal) {
  const std::scoped_lock preparing(preparation_mutex_);
  return device(ordinal);
}

const Prepared& Runtime::prepare_as(const Call& call, const Choice& wish,
                                    std::span<const char* const> binding) {
  const std::scoped_lock preparing(preparation_mutex_);
  Device& opened = device(call.ordinal);
  const Catalog catalog = platform_.catalog(call.problem, opened.info());
  const Config& wanted = wish.candidate.config;
  std::optional<Candidate> candidate = catalog.admit(wanted);
  const bool as_tuned =
      candidate && wish.winner && wish.winner->run.problem.shape_key() == call.problem.shape_key();
  if (!candidate) {
    Config config = catalog.guesses().front().config;
    for (const char* name : binding) {
      if (const auto found = wanted.values().find(name); found != wanted.values().end())
        config.set(name, found->second);
    }
    candidate = catalog.admit(config);
    require(candidate.has_value(), "{} cannot run {}", config.text(), call.problem.key());
  }
  const Prepared*& known =
      by_config_[text("{} {} {} {}", call.ordinal, call.problem.key(), candidate->config.text(), as_tuned)];
  if (known == nullptr)
    known = &load_first(
        opened, call,
        {{as_tuned ? wish.route : Route::built_in, *candidate, as_tuned ? wish.winner : std::nullopt}});
  return *known;
}

void Runtime::launch(Call& call, const Prepared& chosen) {
  const Prepared& prepared = chosen.on(call.stream);
  const std::int64_t needed = prepared.workspace_bytes(call.args);
  if (needed > 0 && (call.workspace == nullptr || call.workspace_bytes < needed)) [[unlikely]] {
    fail(Failure::workspace_too_small,
         "the workspace has {} bytes but this launch needs {}; prepare tells the size",
         call.workspace == nullptr ? 0 : call.workspace_bytes, needed);
  }
  raise_if_faulted(*prepared.fault);
  call.args.fault = prepared.fault;
  prepared.choice.candidate.plan.bind(call.args, call.workspace);
  const ProfilerRange range(prepared.range_name.c_str());
  prepared.monitor.launch(*prepared.executable, call.args, call.stream,
                          timing_period_.load(std::memory_order_relaxed));
  if (call.ordinal == cpu_ordinal) raise_if_faulted(*prepared.fault);
}

void Runtime::check(int ordinal) {
  const std::shared_lock lock(lookup_mutex_);
  if (const auto found = devices_.find(ordinal); found != devices_.end())
    raise_if_faulted(*found->second->fault());
}

std::optional<std::pair<const Prepared*, LiveTiming>> Runtime::activity(std::size_t index) {
  const std::scoped_lock lock(preparation_mutex_);
  if (index >= prepared_.size()) return std::nullopt;
  const Prepared& prepared = *std::next(prepared_.begin(), static_cast<std::ptrdiff_t>(index));
  return std::pair(&prepared, live_timing_of(prepared));
}

void Runtime::save_activity() {
  const std::scoped_lock lock(preparation_mutex_);
  for (Prepared& prepared : prepared_) {
    LiveTiming live = live_timing_of(prepared);
    live.launches -= prepared.saved_launches;
    if (live.samples > 0 && live.launches > 0 && cache_.write([&](Store& store) { store.put_live(live); }))
      prepared.saved_launches += live.launches;
  }
}

void Runtime::reload() {
  const std::scoped_lock lock(preparation_mutex_, lookup_mutex_);
  by_key_.clear();
}

}  // namespace sparsesmith
