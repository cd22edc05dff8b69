#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <unordered_map>
#include <unordered_set>

#include "runtime/miss_log.hpp"

namespace sparsesmith {

/// A validated call. The argument struct that it refers to lacks only its scratch regions and its fault
/// address.
struct Call {
  int ordinal;
  Problem problem;
  Args& args;
  void* stream = nullptr;
  void* workspace = nullptr;
  std::int64_t workspace_bytes = 0;
};

/// Chooses, prepares and launches plans. Safe to call from any number of threads: a thread waits only for
/// another that is preparing the same problem.
class Runtime {
 public:
  Runtime(Settings settings, Platform platform, Log::Sink sink = nullptr);

  const Settings& settings() const { return settings_; }

  /// Does a key's slow first-time work, once. It reads the indices only if `indices_are_ready`.
  PreparedPointer prepare(const Call& call, bool indices_are_ready);

  /// Makes the call's indices those that its problem is tuned on, unless it has a winner.
  void tune_on(const Call& call);

  /// Loads `wish` for the call's problem, or else the default with those of its parameters that are
  /// `binding`. It neither looks in the cache for a winner nor notes a miss. A served table's lookups come
  /// this way, since they must all keep to its layout.
  PreparedPointer prepare_as(const Call& call, const Choice& wish, std::span<const char* const> binding);

  /// A launch of a prepared key does no SQL, formatting or allocation, and waits only if its plan does.
  /// If the workspace is too small for the plan but reaches the operation's limit, a frugal plan runs, which
  /// the first such launch loads.
  void launch(const Call& call);
  void launch(const Call& call, const Prepared& prepared);

  /// The first call for a GPU decides, by its stream, how many multiprocessors the plans and the keys have.
  const OpenDevice& open(int ordinal, void* stream);

  /// Gives null for the CPU, and for a GPU on which nothing has been prepared.
  FaultBoard* faults_on(int ordinal);
  /// Logs a fault of each GPU that no call has reported, as one in the last launch. It does not wait.
  void log_unread_faults();

  /// Makes each key look for its winner again at its next launch.
  void reload();
  /// Does so for the keys whose choice a tune has changed, and gives whether there were any. It also stores
  /// what the misses have cost, and has a winner whose time has drifted keep a new sample.
  bool refresh();

  /// Times one launch in `period` from now on; 0 for none.
  void set_timing(int period) { timing_period_ = period; }
  /// Gives one of the passes, in the order in which they were prepared, or null past the last.
  PreparedPointer activity(std::size_t index) { return loader_.remembered(index); }
  /// Stores what has been timed, for reports, as far as the mode allows.
  void save_activity();

 private:
  struct Key {
    int ordinal;
    Problem problem;
    bool is_frugal = false;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const {
      return ProblemHash{}(key.problem) + static_cast<std::size_t>(key.ordinal);
    }
  };

  PreparedPointer find(const Key& key);
  PreparedPointer prepare_once(const Key& key, const std::function<PreparedPointer()>& load);
  /// Counts a missed problem, and gives whether it is one of many that differ only in their rows' length.
  bool is_one_of_many_lengths(const Call& call);
  PreparedPointer choose_and_load(const Call& call, bool indices_are_ready);
  std::vector<Winner> winners_for(const Device& device, const Problem& problem);
  std::vector<Choice> choices_for(Device& device, const Problem& problem, const std::vector<Winner>& winners,
                                  bool is_frugal = false) const;
  /// Gives the number of launches after which to look for a better sample.
  std::int64_t sample(Device& device, const Call& call, std::int64_t launches);
  void tune_in_child(const Call& call);
  void say_fallback(const Call& call, const Prepared& prepared, const std::vector<Winner>& winners,
                    bool noted);

  const Settings settings_;
  const Platform platform_;
  const Log log_;
  LaunchCache cache_;
  MissLog misses_{cache_, log_};
  std::atomic<int> timing_period_;
  std::atomic<bool> tuning_was_interrupted_ = false, said_graph_fallback_ = false;

  std::mutex opening_mutex_;  ///< Held while a device is opened, so that it is opened once.
  std::shared_mutex mutex_;   ///< Guards the maps and the set, and is held only briefly.
  std::map<int, OpenDevice> devices_;
  Loader loader_;
  std::unordered_map<Key, PreparedPointer, KeyHash> by_key_;
  std::deque<Key> keys_by_age_;
  /// The keys that some thread is preparing, each with that thread's fork generation.
  std::unordered_map<Key, int, KeyHash> claimed_;
  std::unordered_map<Key, std::unordered_set<Key, KeyHash>, KeyHash> first_lengths_;
  std::set<std::string> tuned_in_child_;
  std::string winners_stamp_;
};

}  // namespace sparsesmith
