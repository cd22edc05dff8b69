// A thin RAII layer over SQLite. Every failure becomes an Error that names the file and says what to do.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

struct sqlite3;
struct sqlite3_stmt;

namespace sparsesmith::sql {

struct Blob {
  std::string_view bytes;
};

class Connection;

class Statement {
 public:
  /// Moves to the next row; false after the last.
  bool next();

  std::int64_t integer(int column) const;
  int small_integer(int column) const { return static_cast<int>(integer(column)); }
  double real(int column) const;
  /// Text or a blob; empty for NULL.
  std::string bytes(int column) const;

 private:
  friend class Connection;
  Statement(const Connection& connection, std::string_view sql);

  template <class T>
  void bind(const T& value) {
    if constexpr (std::is_integral_v<T>) {
      bind_integer(static_cast<std::int64_t>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
      bind_real(value);
    } else if constexpr (std::is_same_v<T, Blob>) {
      bind_bytes(value.bytes, true);
    } else {
      bind_bytes(value, false);
    }
  }
  void bind_integer(std::int64_t value);
  void bind_real(double value);
  void bind_bytes(std::string_view value, bool is_blob);

  const Connection* connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
  int bound_ = 0;
};

class Connection {
 public:
  /// In mode `recover`, a killed writer's journal is rolled back in memory, and the file is only read.
  enum class Mode { read, recover, write, create, memory };
  enum class Locks { usual, none };

  /// In mode `memory` the path only names the connection in messages.
  Connection(std::string path, Mode mode, int wait_ms, Locks locks = Locks::usual);

  /// Whether the file system refuses every lock. It must be asked before any statement.
  bool lacks_locks() const;
  /// Whether a killed writer has left a journal that this connection may not roll back.
  bool needs_recovery() const;

  const std::string& path() const { return path_; }

  template <class... T>
  Statement query(std::string_view sql, const T&... values) const {
    Statement statement(*this, sql);
    (statement.bind(values), ...);
    return statement;
  }

  /// Gives the number of rows changed.
  template <class... T>
  std::int64_t run(std::string_view sql, const T&... values) const {
    query(sql, values...).next();
    return changes();
  }

  /// The first column of the first row, or 0.
  template <class... T>
  std::int64_t scalar(std::string_view sql, const T&... values) const {
    Statement statement = query(sql, values...);
    return statement.next() ? statement.integer(0) : 0;
  }

  void run_script(const std::string& sql) const;
  std::int64_t last_row_id() const;
  void copy_from(const Connection& source) const;

 private:
  friend class Statement;
  friend class Transaction;
  void check(int status) const;
  std::int64_t changes() const;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  bool is_open_ = false;  ///< SQLite gives a handle even where it could not open the file.
};

/// Rolls back unless committed. A writer takes its lock at once: SQLite may skip the busy wait when a
/// reader later turns writer. Inside another transaction it does nothing.
class Transaction {
 public:
  enum class Kind { read, write };

  explicit Transaction(const Connection& connection, Kind kind = Kind::write);
  ~Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  void commit();

 private:
  const Connection& connection_;
  bool open_;
};

}  // namespace sparsesmith::sql
