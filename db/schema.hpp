#pragma once

#include <string>
#include <vector>

#include "db/sqlite.hpp"

namespace sparsesmith {

/// Script i takes a file from format version i to i + 1. Released scripts never change; add another.
using Migrations = std::vector<std::string>;

const Migrations& cache_migrations();

enum class Access {
  frozen,  ///< Never changes a byte of the file.
  read,    ///< Also rolls back what a killed writer left unfinished, if the file is writable.
  write,   ///< Creates the file and its folder, and migrates it.
  alone,   ///< As `write`, for a file that no other process knows of. It needs no locks.
};

/// Launches read only runs, winners and cubins, whose tables are the same in every format.
enum class Reading { everything, for_launches };

/// Opens a cache. For readers, a missing file is an empty cache. An older format is migrated in memory,
/// unless it is read for launches. A file that is not ours, or is newer, is refused and left alone.
sql::Connection open_cache(const std::string& path, Access access, int wait_ms,
                           Reading reading = Reading::everything,
                           const Migrations& migrations = cache_migrations());

}  // namespace sparsesmith
