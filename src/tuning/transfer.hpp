// Moving winners between caches.
#pragma once

#include <string>
#include <vector>

#include "db/store.hpp"
#include "runtime/platform.hpp"

namespace sparsesmith {

/// Counts problems: a forward and a backward winner move together.
struct ImportSummary {
  int added = 0, replaced = 0, kept = 0;
  std::vector<std::string> refusals;
};

/// Imports in one transaction. Of two winners for one key it keeps the one that docs/cache.md ranks higher.
ImportSummary import_winners(const Platform& platform, Store& store, const Store& source);

/// Writes these winners of `source`, with their runs and trials, to a new file.
void export_winners(const Store& source, const std::vector<Winner>& winners, const std::string& path);

}  // namespace sparsesmith
