#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/family.hpp"
#include "core/sources.hpp"
#include "db/records.hpp"
#include "runtime/platform.hpp"

namespace sparsesmith {

/// How a launch came by its kernels, the best way first.
enum class Route { winner, nearest_batch, older_source, built_in };

std::string_view name_of(Route route);

struct Choice {
  Route route;
  Candidate candidate;
  std::optional<Winner> winner;  ///< A built-in default has no winner.

  /// One sentence: why this config.
  std::string reason() const;
};

/// On the device that it was tuned on, which need not be at hand. Empty if its config is no longer legal.
std::optional<Candidate> candidate_of(const Winner& winner, const Platform& platform);

/// Whether the winner was measured with today's kernel source.
bool is_current(const Winner& winner, const Platform& platform);

/// A winner serves its own device, shape and bucket. It also stands in for the next larger bucket, if the
/// default is the same in both. Anywhere else it can be slower than the default (docs/benchmarks.md).
bool may_serve(const Winner& winner, const Catalog& catalog);

/// Everything that could run the catalog's problem, in order of preference. Winners that may not serve it
/// are left out, as is any that is not legal now.
std::vector<Choice> rank_choices(const Catalog& catalog, const Sources& sources, const std::string& compiler,
                                 const std::vector<Winner>& winners);

}  // namespace sparsesmith
