#include "db/schema.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "core/error.hpp"
#include "db/permissions.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t application_id = 0x5350534d;  // "SPSM"

// The file keeps SQLite's rollback journal: WAL fails on network file systems and needs write access to read.
constexpr const char* first_format = R"sql(
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  uid TEXT NOT NULL UNIQUE,
  device TEXT NOT NULL,
  compiler TEXT NOT NULL,
  shape TEXT NOT NULL,
  bucket INTEGER NOT NULL,
  batch INTEGER NOT NULL,
  preset TEXT NOT NULL,
  workload TEXT NOT NULL,
  real_sample INTEGER NOT NULL,
  label TEXT NOT NULL,
  seed INTEGER NOT NULL,
  strategy TEXT NOT NULL,
  budget_s REAL NOT NULL,
  started_at INTEGER NOT NULL,
  finished INTEGER NOT NULL,
  facts TEXT NOT NULL
);
CREATE INDEX runs_by_problem ON runs (device, shape, bucket);

CREATE TABLE trials (
  id INTEGER PRIMARY KEY,
  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
  config TEXT NOT NULL,
  source TEXT NOT NULL,
  status TEXT NOT NULL,
  time_us REAL NOT NULL,
  spread REAL NOT NULL,
  samples INTEGER NOT NULL,
  registers INTEGER NOT NULL,
  local_bytes INTEGER NOT NULL,
  shared_bytes INTEGER NOT NULL,
  occupancy REAL NOT NULL,
  elapsed_s REAL NOT NULL,
  log TEXT NOT NULL
);
CREATE INDEX trials_by_run ON trials (run);

CREATE TABLE winners (
  device TEXT NOT NULL,
  shape TEXT NOT NULL,
  bucket INTEGER NOT NULL,
  compiler TEXT NOT NULL,
  run INTEGER NOT NULL REFERENCES runs,
  config TEXT NOT NULL,
  source TEXT NOT NULL,
  time_us REAL NOT NULL,
  spread REAL NOT NULL,
  samples INTEGER NOT NULL,
  default_us REAL NOT NULL,
  classic_us REAL NOT NULL,
  noise TEXT NOT NULL,
  PRIMARY KEY (device, shape, bucket, compiler)
);

CREATE TABLE cubins (
  source TEXT NOT NULL,
  architecture INTEGER NOT NULL,
  compiler TEXT NOT NULL,
  image BLOB NOT NULL,
  checksum TEXT NOT NULL,
  saved_at INTEGER NOT NULL,
  PRIMARY KEY (source, architecture, compiler)
);

CREATE TABLE misses (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  batch INTEGER NOT NULL,
  sample BLOB NOT NULL,
  UNIQUE (device, problem)
);

CREATE TABLE live (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  config TEXT NOT NULL,
  route TEXT NOT NULL,
  launches INTEGER NOT NULL,
  batch REAL NOT NULL,
  time_us REAL NOT NULL,
  samples INTEGER NOT NULL,
  bytes REAL NOT NULL,
  saved_at INTEGER NOT NULL,
  UNIQUE (device, problem)
);

CREATE TABLE marks (name TEXT PRIMARY KEY);
)sql";

// A sample has a table of its own, since a winner keeps it after its miss has gone. It also spares an update
// of a miss the rewriting of megabytes.
constexpr const char* second_format = R"sql(
CREATE TABLE samples (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  is_degenerate INTEGER NOT NULL,
  indices BLOB NOT NULL,
  UNIQUE (device, problem)
);
INSERT INTO samples SELECT NULL, device, problem, 0, sample FROM misses WHERE length(sample) > 0;
UPDATE misses SET sample = x'';
ALTER TABLE misses ADD COLUMN launches INTEGER NOT NULL DEFAULT 0;
ALTER TABLE misses ADD COLUMN cost_us REAL NOT NULL DEFAULT 0;
)sql";

/// 0 for a file with nothing in it.
std::int64_t format_version(const sql::Connection& connection, const Migrations& migrations) {
  const sql::Transaction snapshot(connection, sql::Transaction::Kind::read);
  const std::int64_t owner = connection.scalar("PRAGMA application_id"),
                     version = connection.scalar("PRAGMA user_version");
  if (owner == 0 && version == 0 && connection.scalar("SELECT count(*) FROM sqlite_master") == 0) return 0;
  if (owner != application_id || version < 1) {
    fail(Failure::store,
         "{} is another program's database. It was left as it is; name another file with --db or "
         "SPARSESMITH_DB",
         connection.path());
  }
  if (version > std::ssize(migrations)) {
    fail(Failure::store,
         "the cache {} has format {}, and this sparsesmith reads up to {}. It was left as it is; upgrade "
         "sparsesmith",
         connection.path(), version, migrations.size());
  }
  return version;
}

void migrate(const sql::Connection& connection, const Migrations& migrations) {
  sql::Transaction transaction(connection);
  // Read again under the lock: another process may just have done this.
  for (auto version = static_cast<std::size_t>(format_version(connection, migrations));
       version < migrations.size(); ++version) {
    connection.run_script(migrations[version]);
  }
  connection.run_script(
      text("PRAGMA application_id = {}; PRAGMA user_version = {}", application_id, migrations.size()));
  transaction.commit();
}

}  // namespace

const Migrations& cache_migrations() {
  static const Migrations migrations{first_format, second_format};
  return migrations;
}

sql::Connection open_cache(const std::string& path, Access access, int wait_ms, Reading reading,
                           const Migrations& migrations) {
  using Mode = sql::Connection::Mode;
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto in_memory = [&](const sql::Connection* older) {
    sql::Connection copy(path, Mode::memory, 0);
    if (older != nullptr) copy.copy_from(*older);
    migrate(copy, migrations);
    return copy;
  };
  const bool writes = access == Access::write || access == Access::alone;
  if (access == Access::write) {
    create_cache_file(path);
  } else if (writes) {
    // An export holds neither samples nor cubins, so it follows the umask, which SQLite would not.
    fs::create_directories(fs::path(path).parent_path(), ignored);
    mknod(path.c_str(), S_IFREG | 0666, 0);
  } else if (fs::status(path, ignored).type() == fs::file_type::not_found) {
    return in_memory(nullptr);
  }
  // SQLite takes a file of one byte for an empty one, and would write over it.
  if (fs::exists(path, ignored) &&
      (!fs::is_regular_file(path, ignored) || fs::file_size(path, ignored) == 1)) {
    fail(Failure::store,
         "{} is not a cache file. It was left as it is; name another with --db or SPARSESMITH_DB", path);
  }
  const Mode mode = writes ? Mode::create : access == Access::read ? Mode::write : Mode::read;
  sql::Connection file(path, mode, wait_ms);
  if (file.lacks_locks()) {
    if (access == Access::write) {
      fail(Failure::store,
           "cannot write the cache {}: its file system has no locks (Lustre needs the mount option flock). "
           "Put a file in a folder of your own on a local disk first, as in SPARSESMITH_DB=FILE:{}",
           path, path);
    }
    // No writer of ours shares a file there, so it is safe to go without.
    file = sql::Connection(path, writes ? mode : Mode::read, 0, sql::Connection::Locks::none);
  } else if (!writes && file.needs_recovery()) {
    file = sql::Connection(path, Mode::recover, wait_ms);
  }
  const std::int64_t version = format_version(file, migrations);
  if (version == std::ssize(migrations) || (!writes && version > 0 && reading == Reading::for_launches))
    return file;
  if (!writes) return in_memory(version == 0 ? nullptr : &file);
  migrate(file, migrations);
  return file;
}

}  // namespace sparsesmith
