#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <unordered_map>

#include "runtime/choice.hpp"
#include "runtime/launch_cache.hpp"
#include "runtime/monitor.hpp"
#include "runtime/platform.hpp"

namespace sparsesmith {

/// A validated call. `args` lacks only its scratch regions and its fault address.
struct Call {
  int ordinal = cpu_ordinal;
  Problem problem;
  Args args{};
  void* stream = nullptr;
  void* workspace = nullptr;
  std::int64_t workspace_bytes = 0;
};

/// The kernels that one key launches. It lives as long as its runtime, since captured graphs may hold them.
struct Prepared {
  Prepared(const Problem& for_problem, int on_ordinal, Device& opened, Choice chosen,
           std::unique_ptr<Executable> loaded);

  Problem problem;
  int ordinal;
  Choice choice;
  std::string device_key, key, config, reason, range_name;
  std::unique_ptr<Executable> executable;
  Device& device;
  Fault* fault;
  mutable Monitor monitor;
  const Prepared* in_graphs = nullptr;  ///< Stands in under graph capture for a plan that waits.
  std::int64_t saved_launches = 0;
  /// Set while a miss waits for a launch whose indices can be kept.
  mutable std::atomic<bool> wants_sample = false;

  const Prepared& on(void* stream) const {
    return in_graphs != nullptr && device.is_capturing(stream) ? *in_graphs : *this;
  }

  /// Enough for its stand-in too.
  std::int64_t workspace_bytes(const Args& args) const {
    return std::max(choice.candidate.plan.workspace_bytes(args.rows, args.data[saved_slot] != nullptr),
                    in_graphs == nullptr ? 0 : in_graphs->workspace_bytes(args));
  }
};

/// Chooses, prepares and launches plans. Safe to call from any number of threads.
class Runtime {
 public:
  Runtime(Settings settings, Platform platform, Log::Sink sink = nullptr);

  const Settings& settings() const { return settings_; }

  /// Does a key's slow first-time work, once. It reads the indices only if `indices_are_ready`.
  const Prepared& prepare(const Call& call, bool indices_are_ready);

  /// Loads `wish` for the call's problem, or else the default with those of its parameters that are
  /// `binding`. It neither looks in the cache for a winner nor notes a miss. A served table's lookups come
  /// this way, since they must all keep to its layout.
  const Prepared& prepare_as(const Call& call, const Choice& wish, std::span<const char* const> binding);

  /// For a prepared key: no SQL, formatting or allocation, and no synchronisation unless its plan waits.
  void launch(Call& call) { launch(call, prepare(call, true)); }
  void launch(Call& call, const Prepared& prepared);

  Device& open(int ordinal);

  /// Throws if a finished launch on the device met a bad index. Does not wait.
  void check(int ordinal);

  /// Makes each key look for its winner again at its next launch.
  void reload();

  /// Times one launch in `period` from now on; 0 for none.
  void set_timing(int period) { timing_period_ = period; }
  /// Of the plans in the order in which they were prepared; nothing past the last.
  std::optional<std::pair<const Prepared*, LiveTiming>> activity(std::size_t index);
  /// Stores what has been timed, for reports, as far as the mode allows.
  void save_activity();

 private:
  struct Key {
    int ordinal;
    Problem problem;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const {
      return ProblemHash{}(key.problem) + static_cast<std::size_t>(key.ordinal);
    }
  };

  const Prepared* find(const Call& call);
  Device& device(int ordinal);
  std::vector<Choice> choices_for(Device& device, const Problem& problem);
  Binaries binaries_for(Device& device, const Choice& choice);
  Prepared& load_first(Device& device, const Call& call, std::vector<Choice> choices);
  /// Gives whether the miss still lacks a sample.
  bool note_miss(Device& device, const Call& call, bool indices_are_ready);
  void tune_in_child(const Call& call);

  const Settings settings_;
  const Platform platform_;
  const Log log_;
  std::atomic<int> timing_period_;

  std::shared_mutex lookup_mutex_;  ///< Held only briefly: a warm launch never waits for a compile.
  std::unordered_map<Key, const Prepared*, KeyHash> by_key_;
  std::map<int, std::unique_ptr<Device>> devices_;

  std::mutex preparation_mutex_;  ///< Guards the rest.
  LaunchCache cache_;
  std::map<std::string, std::shared_ptr<const Binary>> compiled_;
  std::list<Prepared> prepared_;
  std::map<std::string, const Prepared*> by_config_;
  std::set<std::string> tuned_in_child_;
  bool announced_miss_ = false;
};

}  // namespace sparsesmith
