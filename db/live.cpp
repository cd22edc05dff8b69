// The Store's functions for the times of trainers' own launches.
#include <ctime>

#include "db/store.hpp"

namespace sparsesmith {

void Store::put_live(const LiveTiming& live) {
  atomically([&] {
    const std::string key = live.problem.key();
    const std::int64_t earlier =
        connection_.scalar("SELECT launches FROM live WHERE device = ? AND problem = ? AND config = ?",
                           live.device, key, live.config);
    connection_.run("INSERT OR REPLACE INTO live VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", live.device,
                    key, live.config, live.route, earlier + live.launches, live.batch, live.time_us,
                    live.samples, live.bytes, std::int64_t{std::time(nullptr)});
    connection_.run("DELETE FROM live WHERE id NOT IN (SELECT id FROM live ORDER BY id DESC LIMIT ?)",
                    most_live);
  });
}

void Store::forget_live(const std::string& device, const Problem& problem) {
  atomically(
      [&] { connection_.run("DELETE FROM live WHERE device = ? AND problem = ?", device, problem.key()); });
}

std::vector<LiveTiming> Store::live() const {
  std::vector<LiveTiming> all;
  auto row = connection_.query(
      "SELECT device, problem, config, route, launches, batch, time_us, samples, bytes FROM live ORDER BY "
      "id");
  while (row.next()) {
    const auto problem = stored_problem(row.bytes(1), connection_);
    if (!problem) continue;
    all.push_back({row.bytes(0), *problem, row.bytes(2), row.bytes(3), row.integer(4), row.real(5),
                   row.real(6), row.integer(7), row.real(8)});
  }
  return all;
}

}  // namespace sparsesmith
