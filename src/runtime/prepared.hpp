#pragma once

#include <atomic>
#include <memory>

#include "runtime/choice.hpp"
#include "runtime/fault_board.hpp"
#include "runtime/monitor.hpp"

namespace sparsesmith {

/// A device as a runtime holds it.
struct OpenDevice {
  int ordinal;
  std::unique_ptr<Device> device;
  std::unique_ptr<FaultBoard> faults;  ///< The CPU has none: a launch there reports its own bad index.
};

/// The loaded kernels of one choice for one problem.
struct Prepared {
  /// The texts are C strings that live as long as the runtime, since the C interface hands them out.
  struct Texts {
    const char *key, *config, *reason, *range_name;
  };

  /// Keeps only the parts of `chosen` that a launch and a report of its timings need.
  Prepared(const Problem& for_problem, const OpenDevice& opened, Choice chosen, Texts described,
           std::shared_ptr<const Executable> loaded, std::shared_ptr<const Prepared> stand_in);

  Problem problem;
  const OpenDevice& place;
  Choice choice;
  Texts texts;
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<const Prepared> in_graphs;  ///< Stands in under graph capture for a plan that waits.
  mutable Monitor monitor;
  mutable std::atomic<std::int64_t> saved_launches = 0, costed_launches = 0;
  mutable std::atomic<bool> is_miss = false, drift_is_noted = false;
  /// The number of launches after which one's indices are to be kept for a tune.
  mutable std::atomic<std::int64_t> sample_after = never;

  static constexpr std::int64_t never = INT64_MAX;

  const Prepared& on(void* stream) const {
    return in_graphs != nullptr && place.device->is_capturing(stream) ? *in_graphs : *this;
  }

  /// The workspace is large enough for the plan that stands in under graph capture, too.
  std::int64_t workspace_bytes(const Args& args) const {
    return std::max(choice.candidate.plan.workspace_bytes(args.rows, args.saved.data != nullptr),
                    in_graphs == nullptr ? 0 : in_graphs->workspace_bytes(args));
  }

  LiveTiming live_timing() const;
};

using PreparedPointer = std::shared_ptr<const Prepared>;

}  // namespace sparsesmith
