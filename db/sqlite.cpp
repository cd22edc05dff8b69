#include "db/sqlite.hpp"

#include <sqlite3.h>

#include <cerrno>

#include "core/error.hpp"
#include "db/overlay.hpp"

namespace sparsesmith::sql {
namespace {

const char* advice_for(int status) {
  switch (status & 0xff) {
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
      return "Another process holds it; try again when that has finished";
    case SQLITE_NOTADB:
    case SQLITE_CORRUPT:
      return "It was left as it is; move it away, or name another file with --db or SPARSESMITH_DB";
    case SQLITE_FULL:
    case SQLITE_IOERR:
      return "Check that the disk has room; everything saved so far is intact";
    default:
      return "Check the permissions of the file and its folder, or name another with --db or SPARSESMITH_DB";
  }
}

}  // namespace

Connection::Connection(std::string path, Mode mode, int wait_ms, Locks locks)
    : path_(std::move(path)), handle_(nullptr, sqlite3_close) {
  int flags = mode == Mode::read ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE;
  if (mode == Mode::create) flags |= SQLITE_OPEN_CREATE;
  // A leading "./" keeps a file called ":memory:" or "file:x" a file.
  const std::string file = mode == Mode::memory ? ":memory:" : path_.starts_with('/') ? path_ : "./" + path_;
  sqlite3* handle = nullptr;
  const char* vfs = mode == Mode::recover ? overlay_vfs() : locks == Locks::none ? "unix-none" : nullptr;
  const int status = sqlite3_open_v2(file.c_str(), &handle, flags, vfs);
  handle_.reset(handle);
  check(status);
  is_open_ = true;
  sqlite3_busy_timeout(handle, wait_ms);
  // The file may have come from anyone.
  sqlite3_db_config(handle, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_FKEY, 1, nullptr);
  if (mode == Mode::recover) run_script("PRAGMA query_only = 1");
}

bool Connection::lacks_locks() const {
  // SQLite reports such a refusal as a busy file or a bad disk, so only errno tells it. A descriptor of our
  // own would not do for the trial: closing it would drop the locks of this process's other connections.
  sqlite3_file* file = nullptr;
  check(sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&file)));
  errno = 0;
  if (file->pMethods->xLock(file, SQLITE_LOCK_SHARED) != SQLITE_OK)
    return errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP;
  check(file->pMethods->xUnlock(file, SQLITE_LOCK_NONE));
  return false;
}

bool Connection::needs_recovery() const {
  const int status = sqlite3_exec(handle_.get(), "PRAGMA user_version", nullptr, nullptr, nullptr);
  // The other two statuses come from a journal, or a folder, that this user cannot write.
  const int cause = sqlite3_extended_errcode(handle_.get());
  if (cause == SQLITE_READONLY_ROLLBACK || cause == SQLITE_CANTOPEN || cause == SQLITE_IOERR_DELETE)
    return true;
  check(status);
  return false;
}

void Connection::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  const std::string cause = handle_ ? sqlite3_errmsg(handle_.get()) : sqlite3_errstr(status);
  int has_moved = 0;
  if (is_open_) sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
  if (has_moved != 0) {
    fail(Failure::store,
         "the cache {} was deleted, moved or replaced while it was in use. Run the command again", path_);
  }
  fail(Failure::store, "cannot use the cache {}: {}. {}", path_, cause, advice_for(status));
}

void Connection::run_script(const std::string& sql) const {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

std::int64_t Connection::last_row_id() const {
  return sqlite3_last_insert_rowid(handle_.get());
}

std::int64_t Connection::changes() const {
  return sqlite3_changes(handle_.get());
}

void Connection::copy_from(const Connection& source) const {
  sqlite3_backup* backup = sqlite3_backup_init(handle_.get(), "main", source.handle_.get(), "main");
  if (backup == nullptr) check(sqlite3_errcode(handle_.get()));
  const int status = sqlite3_backup_step(backup, -1);
  check(sqlite3_backup_finish(backup));
  check(status);
}

Statement::Statement(const Connection& connection, std::string_view sql)
    : connection_(&connection), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  connection.check(sqlite3_prepare_v2(connection.handle_.get(), sql.data(), static_cast<int>(sql.size()),
                                      &handle, nullptr));
  handle_.reset(handle);
}

bool Statement::next() {
  const int status = sqlite3_step(handle_.get());
  connection_->check(status);
  return status == SQLITE_ROW;
}

std::int64_t Statement::integer(int column) const {
  return sqlite3_column_int64(handle_.get(), column);
}

double Statement::real(int column) const {
  return sqlite3_column_double(handle_.get(), column);
}

std::string Statement::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  if (data == nullptr) return {};
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

void Statement::bind_integer(std::int64_t value) {
  connection_->check(sqlite3_bind_int64(handle_.get(), ++bound_, value));
}

void Statement::bind_real(double value) {
  connection_->check(sqlite3_bind_double(handle_.get(), ++bound_, value));
}

void Statement::bind_bytes(std::string_view value, bool is_blob) {
  const char* data = value.empty() ? "" : value.data();  // A null pointer would bind NULL.
  connection_->check(
      is_blob
          ? sqlite3_bind_blob64(handle_.get(), ++bound_, data, value.size(), SQLITE_TRANSIENT)
          : sqlite3_bind_text64(handle_.get(), ++bound_, data, value.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

Transaction::Transaction(const Connection& connection, Kind kind)
    : connection_(connection), open_(sqlite3_get_autocommit(connection.handle_.get()) != 0) {
  if (open_) connection.run(kind == Kind::write ? "BEGIN IMMEDIATE" : "BEGIN");
}

Transaction::~Transaction() {
  if (open_) sqlite3_exec(connection_.handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

void Transaction::commit() {
  if (open_) connection_.run("COMMIT");
  open_ = false;
}

}  // namespace sparsesmith::sql
