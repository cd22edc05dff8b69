// The Store's functions for keeping a file sound and bounded.
#include "core/error.hpp"
#include "db/store.hpp"

namespace sparsesmith {
namespace {

/// Calls `visit(table, rowid, complaint)` for each row that cannot be read back.
template <class Visit>
void find_unreadable_rows(const sql::Connection& connection, Visit visit) {
  const auto scan = [&](const char* table, const char* columns, const auto& check) {
    for (auto row = connection.query(text("SELECT rowid, {} FROM {}", columns, table)); row.next();) {
      try {
        check(row);
      } catch (const Error& error) {
        visit(table, row.integer(0), error.what());
      }
    }
  };
  const auto check_problem = [](const sql::Statement& row) {
    if (!Problem::is_from_later_release(row.bytes(1))) Problem::parse(row.bytes(1));
  };
  scan("runs", "shape || ' bucket=' || bucket", check_problem);
  scan("misses", "problem", check_problem);
  scan("live", "problem", check_problem);
  scan("trials", "status", [](const sql::Statement& row) {
    if (!is_later_verdict(row.bytes(1))) parse_verdict(row.bytes(1));
  });
  scan("cubins", "source, image, checksum", [](const sql::Statement& row) {
    require(digest(row.bytes(1) + row.bytes(2)) == row.bytes(3), "cubin {} is damaged",
            excerpt(row.bytes(1)));
  });
}

}  // namespace

std::vector<std::string> Store::integrity_problems() const {
  std::vector<std::string> problems;
  for (auto row = connection_.query("PRAGMA integrity_check"); row.next();) {
    if (row.bytes(0) != "ok") problems.push_back("SQLite: " + row.bytes(0));
  }
  if (!problems.empty()) return problems;
  for (auto row = connection_.query("PRAGMA foreign_key_check"); row.next();) {
    problems.push_back(text("row {} of {} belongs to no run", row.integer(1), row.bytes(0)));
  }
  find_unreadable_rows(connection_, [&](const char* table, std::int64_t id, const char* complaint) {
    problems.push_back(text("row {} of {}: {}", id, table, complaint));
  });
  return problems;
}

std::int64_t Store::rows_from_later_release() const {
  std::int64_t count = 0;
  for_each_file([&](const sql::Connection& file, std::int64_t) {
    auto row = file.query(
        "SELECT shape || ' bucket=' || bucket FROM runs UNION ALL SELECT problem FROM misses UNION ALL "
        "SELECT problem FROM live");
    while (row.next()) count += Problem::is_from_later_release(row.bytes(0)) ? 1 : 0;
  });
  return count;
}

void Store::remove_unreadable_rows() {
  atomically([&] {
    std::vector<std::pair<std::string, std::int64_t>> rows;
    find_unreadable_rows(
        connection_, [&](const char* table, std::int64_t id, const char*) { rows.emplace_back(table, id); });
    for (const auto& [table, id] : rows) {
      if (table == "runs") connection_.run("DELETE FROM winners WHERE run = ?", id);
      connection_.run(text("DELETE FROM {} WHERE rowid = ?", table), id);
    }
    connection_.run_script(
        "DELETE FROM winners WHERE run NOT IN (SELECT id FROM runs); DELETE FROM trials WHERE run NOT IN "
        "(SELECT id FROM runs)");
  });
}

void Store::remove_winner(const Winner& winner) {
  atomically([&] { connection_.run("DELETE FROM winners WHERE run = ?", winner.run.id); });
}

void Store::remove_history(const std::optional<std::set<std::string>>& sources_in_use, std::int64_t now) {
  constexpr std::int64_t month = std::int64_t{30} * 24 * 3600;
  atomically([&] {
    for (const Run& run : runs()) {
      if (run.finished || run.started_at < now - month)
        connection_.run("DELETE FROM runs WHERE id = ? AND id NOT IN (SELECT run FROM winners)", run.id);
    }
    remove_unused_samples();
    if (!sources_in_use) return;
    std::vector<std::string> unused;
    for (auto row = connection_.query("SELECT source FROM cubins WHERE saved_at < ?", now - month);
         row.next();) {
      if (!sources_in_use->contains(row.bytes(0))) unused.push_back(row.bytes(0));
    }
    for (const std::string& source : unused) connection_.run("DELETE FROM cubins WHERE source = ?", source);
  });
}

void Store::compact() {
  connection_.run("VACUUM");
}

}  // namespace sparsesmith
