#pragma once

#include "kernels/embedding/host/host_sort.h"
#include "kernels/embedding/lookup/planning.hpp"

namespace sparsesmith {

/// A CPU family whose steps are loops over rows, cut into tasks.
class HostFamily : public LookupFamily {
 public:
  bool supports(const LookupTarget& target) const override { return target.device.kind == DeviceKind::cpu; }
  int priority(const LookupTarget&) const override { return 10; }
  Space space(const LookupTarget& target) const override;
  Config guess(const LookupTarget& target) const override;
};

class HostPlan {
 public:
  using Loop = std::function<void(const HostRows&, const LookupArgs&, std::int64_t first, std::int64_t last)>;
  using PlaceLoop = std::function<void(const HostSort&, std::int64_t first, std::int64_t last)>;

  HostPlan(const LookupProblem& problem, const Config& config, const SourceLayout& layout = {});

  /// Adds a loop over the numbers below `count`, or with no count over the launch's rows.
  Step& add_loop(std::optional<std::int64_t> count, Loop loop);
  /// Fills a HostSort, and the rows of a sparse gradient.
  void add_sort();
  /// Adds a loop over the distinct table rows that the HostSort has found.
  void add_place_loop(PlaceLoop loop);
  /// Adds such a loop whose body calls `HostSort::write_gradient`. It also clears the rest of a dense
  /// gradient.
  void add_gradient_loop(PlaceLoop loop);

  Plan plan;

 private:
  /// Gives an extent of `each` for every `places` distinct table rows that a launch may have.
  Extent per_places(std::int64_t each, std::int64_t places) const;

  const LookupProblem& problem_;
  const Config& config_;
  HostRows rows_;
};

}  // namespace sparsesmith
