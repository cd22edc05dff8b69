#include "runtime/loader.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "db/permissions.hpp"

namespace sparsesmith {
namespace {

/// Cubins stay in memory only so that the batch sizes of one shape share them, whatever the mode.
constexpr std::size_t most_cubins = 256;

}  // namespace

Binaries Loader::binaries_for(Device& device, const Plan& plan) {
  const int architecture = device.info().architecture;
  const std::string compiler = device.compiler();
  Binaries binaries(plan.steps.size());
  std::vector<std::string> sources(plan.steps.size());
  std::vector<std::size_t> missing;
  const auto key_of = [&](std::size_t i) {
    return text("{} {}", architecture, plan.steps[i].kernel.source());
  };
  for (std::size_t i = 0; i < binaries.size(); ++i) {
    if (const std::scoped_lock lock(mutex_); compiled_.contains(key_of(i))) {
      binaries[i] = compiled_.at(key_of(i));
      continue;
    }
    sources[i] = platform_.sources->fingerprint(plan.steps[i].kernel);
    cache_.read([&](const Store& store) {
      if (anyone_can_write(store.path()))
        log_.warn_once("untrusted",
                       text("any user can write {}, so its cubins are not loaded", store.path()));
      for (Binary& stored : store.binaries(sources[i], architecture)) {
        // Another compiler's cubin is better than none, but may be too new for this driver.
        if (stored.compiler == compiler || (compiler.empty() && !binaries[i]))
          binaries[i] = std::make_shared<Binary>(std::move(stored));
      }
    });
    if (!binaries[i]) missing.push_back(i);
  }
  parallel_for(std::ssize(missing), usable_cores(), [&](std::int64_t task) {
    const std::size_t i = missing[static_cast<std::size_t>(task)];
    binaries[i] = std::make_shared<Binary>(device.compile(plan.steps[i].kernel));
  });
  for (const std::size_t i : missing) {
    log_(LogLevel::debug, text("compiled {}", plan.steps[i].kernel.name));
    cache_.write([&](Store& store) { store.put_binary(sources[i], architecture, *binaries[i]); });
  }
  const std::scoped_lock lock(mutex_);
  if (compiled_.size() > most_cubins) compiled_.clear();
  for (std::size_t i = 0; i < binaries.size(); ++i) compiled_[key_of(i)] = binaries[i];
  return binaries;
}

std::shared_ptr<const Executable> Loader::executable_for(const OpenDevice& place, const Plan& plan,
                                                         const std::string& name) {
  Device& device = *place.device;
  if (device.info().kind == DeviceKind::cpu) return device.load(plan, {});
  if (const std::scoped_lock lock(mutex_); gpu_executables_.contains(name)) return gpu_executables_.at(name);
  const std::shared_ptr<const Executable> loaded = device.load(plan, binaries_for(device, plan));
  const std::scoped_lock lock(mutex_);
  return gpu_executables_.emplace(name, loaded).first->second;
}

PreparedPointer Loader::load(const OpenDevice& place, const Problem& problem, const Choice& choice,
                             const std::string& reason, PreparedPointer stand_in) {
  const std::string key = problem.key(), config = choice.candidate.config.text();
  auto executable =
      executable_for(place, choice.candidate.plan, text("{} {} {}", place.ordinal, key, config));
  const std::scoped_lock lock(mutex_);
  const auto kept = [&](const std::string& words) { return texts_.insert(words).first->c_str(); };
  const Prepared::Texts texts{kept(key), kept(config), kept(reason),
                              kept(text("sparsesmith {} {} ({})", problem.op->name(),
                                        name_of(problem.direction), choice.candidate.config.family()))};
  // Equal texts have equal addresses, and the reason tells the route and the winner.
  const auto same = std::ranges::find_if(remembered_, [&](const PreparedPointer& known) {
    return known->texts.key == texts.key && known->texts.config == texts.config &&
           known->texts.reason == texts.reason && &known->place == &place && known->in_graphs == stand_in;
  });
  if (same != remembered_.end()) return *same;
  if (remembered_.size() == most_prepared) remembered_.pop_front();
  return remembered_.emplace_back(
      std::make_shared<Prepared>(problem, place, choice, texts, std::move(executable), std::move(stand_in)));
}

PreparedPointer Loader::load_any(const OpenDevice& place, const Problem& problem,
                                 const std::vector<Choice>& choices, const std::string& reason) {
  std::vector<Error> failures;
  for (const Choice& choice : choices) {
    const Candidate& candidate = choice.candidate;
    try {
      PreparedPointer stand_in;
      if (candidate.plan.waits()) {
        std::vector<Choice> others = choices;
        std::erase_if(others, [](const Choice& other) { return other.candidate.plan.waits(); });
        stand_in = load_any(place, problem, others,
                            text("{} waits for the GPU, which a graph cannot", candidate.config.family()));
      }
      auto prepared = load(place, problem, choice, reason.empty() ? choice.reason() : reason, stand_in);
      if (!failures.empty()) {
        const Config& wanted = choices.front().candidate.config;
        log_.warn_once("loading " + wanted.family(),
                       text("cannot use {}: {}. {} runs instead, which may be slower", wanted.text(),
                            failures.front().what(), candidate.config.family()));
      }
      return prepared;
    } catch (const Error& error) {
      if (error.kind() == Failure::device_lost) throw;
      log_(LogLevel::debug, text("cannot use {}: {}", candidate.config.text(), error.what()));
      failures.push_back(error);
    }
  }
  throw Error(failures.at(0));
}

PreparedPointer Loader::load_first(const OpenDevice& place, const Problem& problem,
                                   const std::vector<Choice>& choices) {
  return load_any(place, problem, choices, "");
}

std::vector<PreparedPointer> Loader::remembered() {
  const std::scoped_lock lock(mutex_);
  return {remembered_.begin(), remembered_.end()};
}

PreparedPointer Loader::remembered(std::size_t index) {
  const std::scoped_lock lock(mutex_);
  return index < remembered_.size() ? remembered_[index] : nullptr;
}

}  // namespace sparsesmith
