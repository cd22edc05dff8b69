#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "db/records.hpp"
#include "db/schema.hpp"

namespace sparsesmith {

/// Nothing if a later release stored the row, which is then skipped and kept. Throws, saying what to do, if
/// the key is damaged.
std::optional<Problem> stored_problem(const std::string& key, const sql::Connection& connection);

/// The cache file. Every write is one transaction. A Store belongs to one thread and must not be alive
/// across a fork, so launches open one only for as long as they need it.
class Store {
 public:
  static constexpr int patient_wait_ms = 30000;
  static constexpr int most_misses = 1024, most_live = 256;

  Store(const std::string& path, Access access, int wait_ms = patient_wait_ms,
        Reading reading = Reading::everything)
      : connection_(open_cache(path, access, wait_ms, reading)) {}

  const std::string& path() const { return connection_.path(); }

  /// Lets `runs`, `trials`, the winners and the binaries also come from another file, which is never written.
  /// Of two winners with one key, the earlier file's stands.
  void add_layer(Store layer) { layers_.push_back(std::move(layer.connection_)); }

  /// Makes all the writes in `work` one transaction.
  void atomically(const std::function<void()>& work);

  /// Fills in the run's id, and its uid and start if they are unset.
  void begin_run(Run& run);
  void finish_run(const Run& run);
  std::vector<Run> runs() const;
  /// Gives the winners of every compiler, the newest first.
  std::vector<Run> runs_of(const std::string& device, const Problem& problem) const;

  void add_trial(std::int64_t run, const Trial& trial);
  std::vector<Trial> trials(std::int64_t run) const;
  std::int64_t trial_count() const;

  /// Replaces the winner with the same key.
  void put_winner(const Winner& winner);
  std::vector<Winner> winners() const;
  /// Gives the winners of the problem's shape, with any batch and compiler, the newest first.
  std::vector<Winner> winners_like(const std::string& device, const Problem& problem) const;
  /// A short text that changes when a winner is stored or removed.
  std::string winners_stamp() const;

  void put_binary(const std::string& source, int architecture, const Binary& binary);
  /// One from each compiler. A damaged one is left out, and so is one from a file that any user can write.
  std::vector<Binary> binaries(const std::string& source, int architecture) const;

  /// Keeps the largest batch seen, and only the newest and the costliest `most_misses` problems. Gives the
  /// miss as stored.
  Miss note_miss(const Miss& miss);
  /// Adds the launches and the cost to those of a noted miss.
  void add_cost(const Miss& miss);
  /// The costliest come first.
  std::vector<Miss> misses() const;
  /// Its sample stays, for the winner.
  void forget_miss(const std::string& device, const Problem& problem);

  /// Lets private indices be sampled into a file that others can read.
  void share_samples() { shares_samples_ = true; }
  /// Says why the file must not have a sample of this problem; empty if it may.
  std::string why_no_sample_of(const Problem& problem) const;
  /// Replaces the problem's sample, if the file may have one, and removes others until they take no more than
  /// `most_bytes`.
  void put_sample(const std::string& device, const Problem& problem, std::string_view packed_rows,
                  bool is_degenerate, std::int64_t most_bytes = std::int64_t{256} << 20);
  /// It is empty if there is none.
  std::string sample_of(const std::string& device, const Problem& problem) const;
  /// Removes the samples that belong to neither a miss nor a winner.
  void remove_unused_samples();

  /// Replaces the problem's times, and adds to its count for as long as the config stays. Keeps the newest
  /// `most_live` problems.
  void put_live(const LiveTiming& live);
  std::vector<LiveTiming> live() const;
  void forget_live(const std::string& device, const Problem& problem);

  /// Copies the winner's run and trials from `source`, unless they are here already, and stores the winner.
  void copy_winner(const Store& source, Winner winner);
  /// An export may be written over. The mark goes when anything else is tuned or imported into the file.
  void mark_as_export();
  bool is_export() const;

  /// What SQLite finds wrong with the file, and the rows that cannot be read back.
  std::vector<std::string> integrity_problems() const;
  /// The runs, misses and live timings whose problems this release does not know.
  std::int64_t rows_from_later_release() const;
  void remove_unreadable_rows();
  void remove_winner(const Winner& winner);
  /// Removes the runs behind no winner, and the cubins that no winner uses. What is under a month old stays
  /// if it may still serve: an unfinished run, or the cubin of a default. A later release's runs stay, and so
  /// do all cubins if it is not known which are in use.
  void remove_history(const std::optional<std::set<std::string>>& sources_in_use, std::int64_t now);
  /// Gives the freed space back to the file system.
  void compact();

 private:
  /// Calls `read(connection, first_id)` for each file. Its runs' ids count from `first_id`.
  void for_each_file(const std::function<void(const sql::Connection&, std::int64_t)>& read) const;
  template <class Select>
  std::vector<Winner> layered_winners(Select select) const;

  sql::Connection connection_;
  std::vector<sql::Connection> layers_;
  bool shares_samples_ = false;
};

}  // namespace sparsesmith
