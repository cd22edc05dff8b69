#pragma once

#include <shared_mutex>
#include <unordered_map>

#include "kernels/embedding/lookup/problem.hpp"
#include "kernels/embedding/prepared_table/args.h"
#include "runtime/typed_call.hpp"
#include "serving/row_source.hpp"

namespace sparsesmith {

using TableCall = TypedCall<LookupProblem, PreparedTableArgs>;

struct TableStatistics {
  std::int64_t device_rows = 0, device_bytes = 0, host_bytes = 0;
  std::int64_t lookups = 0, hits = 0;
  std::int64_t host_rows = 0, host_hits = 0, disk_reads = 0;
};

/// A copy of a table whose weights do not change, and the kernels that read it. Safe to call from any number
/// of threads.
class ServedTable {
 public:
  virtual ~ServedTable() = default;
  ServedTable(const ServedTable&) = delete;
  ServedTable& operator=(const ServedTable&) = delete;

  /// The kernels for lookups like the sample.
  const Prepared& prepared() const { return *for_sample_; }

  /// `call` has all but the table. The first lookup of each kind loads its kernels.
  virtual void look_up(TableCall& call);
  /// Starts to read the rows that a later lookup of these indices needs. A table with no disk tier has them
  /// all.
  virtual void prefetch(const TableCall& /*call*/) {}

  virtual TableStatistics statistics(bool reset) = 0;
  /// By the indices of `sample`, or with none by those of recent lookups.
  virtual void rerank(const TableCall* sample);

 protected:
  ServedTable(Runtime& runtime, const TableCall& sample);

  /// Fixes the layout, and loads the kernels for the sample.
  void choose(const TableCall& sample, Choice choice);
  void require_same_table(const TableCall& call) const;
  void require_same_shape(const TableCall& call) const;
  /// For each table row, its lookups in `sample`.
  std::vector<unsigned> counts_of(const TableCall& sample) const;
  /// Waits for the device and ignores its errors, for destructors, which cannot throw.
  void wait_quietly() noexcept;

  Runtime& runtime_;
  Device& device_;
  const LookupProblem problem_;
  const int ordinal_;
  std::shared_mutex mutex_;  ///< Lookups share it.

 private:
  virtual void bind(PreparedTableArgs& args) = 0;

  std::optional<Choice> choice_;
  PreparedPointer for_sample_;
  std::unordered_map<Problem, PreparedPointer, ProblemHash> kernels_;
};

/// Copies the sample's `weight`, which is on the device, into the layout of its problem's winner. `wishes`
/// overrule the winner's parameters.
std::unique_ptr<ServedTable> make_prepared_table(Runtime& runtime, const TableCall& sample,
                                                 const Config::Values& wishes);

/// Copies the source's hottest rows to the device, and all the others to pinned memory.
std::unique_ptr<ServedTable> make_tiered_table(Runtime& runtime, TableCall sample, const RowSource& source,
                                               std::int64_t budget_bytes);

/// The host memory that `make_tiered_table` keeps.
std::int64_t tiered_host_bytes(const LookupProblem& problem, std::int64_t budget_bytes);

/// Copies the source's hottest rows to the device and the next to pinned memory, and reads the others when a
/// batch needs them.
std::unique_ptr<ServedTable> make_disk_table(Runtime& runtime, TableCall sample,
                                             std::unique_ptr<RowSource> source, std::int64_t budget_bytes,
                                             std::int64_t host_budget_bytes);

}  // namespace sparsesmith
