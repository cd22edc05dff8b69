// The Store's functions for moving winners between files.
#include "db/store.hpp"

namespace sparsesmith {

void Store::copy_winner(const Store& source, Winner winner) {
  atomically([&] {
    const std::int64_t source_id = winner.run.id;
    winner.run.id = connection_.scalar("SELECT id FROM runs WHERE uid = ?", winner.run.uid);
    if (winner.run.id == 0) {
      begin_run(winner.run);
      for (const Trial& trial : source.trials(source_id)) add_trial(winner.run.id, trial);
    }
    put_winner(winner);
  });
}

void Store::mark_as_export() {
  atomically([&] { connection_.run("INSERT OR IGNORE INTO marks VALUES ('export')"); });
}

bool Store::is_export() const {
  return connection_.scalar("SELECT count(*) FROM marks WHERE name = 'export'") > 0;
}

}  // namespace sparsesmith
