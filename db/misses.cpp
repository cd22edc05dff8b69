// The Store's functions for misses, and for the samples of real indices that misses and winners keep.
#include "core/operation.hpp"
#include "core/text.hpp"
#include "db/permissions.hpp"
#include "db/store.hpp"

namespace sparsesmith {
namespace {

constexpr std::string_view miss_query =
    "SELECT device, problem, batch, is_degenerate, misses.id, launches, cost_us "
    "FROM misses LEFT JOIN samples USING (device, problem)";
// A sample's problem faces forward, and every tuned problem has a forward winner.
constexpr std::string_view sample_is_unused =
    "NOT EXISTS (SELECT 1 FROM misses WHERE misses.device = samples.device AND misses.problem = "
    "samples.problem) "
    "AND NOT EXISTS (SELECT 1 FROM winners WHERE winners.device = samples.device AND shape || ' bucket=' || "
    "bucket = samples.problem)";

Miss read_miss(const sql::Statement& row, const Problem& problem) {
  const bool has_sample = !row.bytes(3).empty();
  return {row.bytes(0),        problem,        row.integer(2), has_sample,
          row.integer(3) != 0, row.integer(4), row.integer(5), row.real(6)};
}

}  // namespace

Miss Store::note_miss(const Miss& miss) {
  const std::string key = miss.problem.key();
  const auto stored = [&]() -> std::optional<Miss> {
    auto row = connection_.query(text("{} WHERE device = ? AND problem = ?", miss_query), miss.device, key);
    return row.next() ? std::optional(read_miss(row, miss.problem)) : std::nullopt;
  };
  std::optional<Miss> noted = stored();
  if (noted && noted->batch >= miss.batch) return *noted;
  const bool is_new = !noted;
  atomically([&] {
    connection_.run(
        "INSERT INTO misses (device, problem, batch, sample) VALUES (?, ?, ?, x'') "
        "ON CONFLICT (device, problem) DO UPDATE SET batch = max(batch, excluded.batch)",
        miss.device, key, miss.batch);
    connection_.run(
        "DELETE FROM misses WHERE id NOT IN (SELECT id FROM misses ORDER BY id DESC LIMIT ?1) "
        "AND id NOT IN (SELECT id FROM misses ORDER BY cost_us DESC, id DESC LIMIT ?1)",
        most_misses);
    noted = stored();
  });
  noted.value().is_new = is_new;
  return *noted;
}

void Store::add_cost(const Miss& miss) {
  atomically([&] {
    connection_.run(
        "UPDATE misses SET launches = launches + ?, cost_us = cost_us + ? WHERE device = ? AND problem = ?",
        miss.launches, miss.cost_us, miss.device, miss.problem.key());
  });
}

std::vector<Miss> Store::misses() const {
  std::vector<Miss> misses;
  for (auto row = connection_.query(text("{} ORDER BY cost_us DESC, misses.id", miss_query)); row.next();) {
    if (const auto problem = stored_problem(row.bytes(1), connection_))
      misses.push_back(read_miss(row, *problem));
  }
  return misses;
}

void Store::forget_miss(const std::string& device, const Problem& problem) {
  const std::string key = problem.facing(Direction::forward).key();
  // Looking first lets a tune with nothing to do succeed on a read-only file.
  if (connection_.scalar("SELECT count(*) FROM misses WHERE device = ? AND problem = ?", device, key) == 0)
    return;
  atomically([&] { connection_.run("DELETE FROM misses WHERE device = ? AND problem = ?", device, key); });
}

std::string Store::why_no_sample_of(const Problem& problem) const {
  if (shares_samples_ || problem.op->declared.batch_is_public || !others_can_read(path())) return "";
  return text(
      "others can read the cache {}, so it keeps no sample of private indices, and later tunes use "
      "generated ones. Make the file private with chmod 600, or set SPARSESMITH_SHARE_SAMPLES=on",
      path());
}

void Store::put_sample(const std::string& device, const Problem& problem, std::string_view packed_rows,
                       bool is_degenerate, std::int64_t most_bytes) {
  if (!why_no_sample_of(problem).empty()) return;
  atomically([&] {
    connection_.run("INSERT OR REPLACE INTO samples VALUES (NULL, ?, ?, ?, ?)", device,
                    problem.facing(Direction::forward).key(), is_degenerate, sql::Blob{packed_rows});
    // The newest sample stays whatever its size. The largest of the others serve the fewest problems for
    // their bytes.
    const std::int64_t newest = connection_.last_row_id();
    while (connection_.scalar("SELECT sum(length(indices)) FROM samples WHERE id != ?", newest) >
           most_bytes) {
      connection_.run(text("DELETE FROM samples WHERE id = (SELECT id FROM samples WHERE id != ? "
                           "ORDER BY ({}) DESC, length(indices) DESC, id LIMIT 1)",
                           sample_is_unused),
                      newest);
    }
  });
}

std::string Store::sample_of(const std::string& device, const Problem& problem) const {
  auto row = connection_.query("SELECT indices FROM samples WHERE device = ? AND problem = ?", device,
                               problem.facing(Direction::forward).key());
  return row.next() ? row.bytes(0) : "";
}

void Store::remove_unused_samples() {
  atomically([&] { connection_.run(text("DELETE FROM samples WHERE {}", sample_is_unused)); });
}

}  // namespace sparsesmith
