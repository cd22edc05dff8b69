#include "db/store.hpp"

#include <ctime>
#include <random>

#include "core/error.hpp"
#include "db/permissions.hpp"

namespace sparsesmith {
namespace {

constexpr std::string_view run_columns =
    "runs.id, uid, runs.device, runs.compiler, runs.shape, runs.bucket, batch, preset, workload, "
    "real_sample, label, "
    "seed, strategy, budget_s, started_at, finished, facts";
constexpr int run_column_count = 17;
constexpr std::int64_t ids_in_a_file = std::int64_t{1} << 48;

std::string facts_text(const Run& run) {
  std::string lines;
  for (const auto& [name, value] : run.facts) lines += text("{}={}\n", name, value);
  return lines;
}

/// Nothing for a later release's run.
std::optional<Run> read_run(const sql::Statement& row, const sql::Connection& connection) {
  const auto problem = stored_problem(text("{} bucket={}", row.bytes(4), row.integer(5)), connection);
  if (!problem) return std::nullopt;
  Run run{.id = row.integer(0),
          .uid = row.bytes(1),
          .device = row.bytes(2),
          .compiler = row.bytes(3),
          .problem = *problem,
          .batch = row.integer(6),
          .preset = row.bytes(7),
          .workload = row.bytes(8),
          .real_sample = row.integer(9) != 0,
          .label = row.bytes(10),
          .seed = static_cast<std::uint64_t>(row.integer(11)),
          .strategy = row.bytes(12),
          .budget_s = row.real(13),
          .started_at = row.integer(14),
          .finished = row.integer(15) != 0,
          .facts = {}};
  for (const std::string& line : split(row.bytes(16), '\n')) {
    if (const std::size_t equals = line.find('='); equals != std::string::npos) {
      run.facts[line.substr(0, equals)] = line.substr(equals + 1);
    }
  }
  return run;
}

Timing read_timing(const sql::Statement& row, int first) {
  return {row.real(first), row.real(first + 1), row.small_integer(first + 2)};
}

template <class... T>
std::vector<Run> select_runs(const sql::Connection& connection, std::string_view rest, const T&... values) {
  std::vector<Run> runs;
  for (auto row = connection.query(text("SELECT {} FROM runs {}", run_columns, rest), values...);
       row.next();) {
    if (auto run = read_run(row, connection)) runs.push_back(std::move(*run));
  }
  return runs;
}

template <class... T>
std::vector<Winner> select_winners(const sql::Connection& connection, std::string_view rest,
                                   const T&... values) {
  const std::string query = text(
      "SELECT {}, config, source, time_us, spread, samples, default_us, classic_us, noise "
      "FROM winners JOIN runs ON runs.id = winners.run {}",
      run_columns, rest);
  constexpr int at = run_column_count;
  std::vector<Winner> winners;
  for (auto row = connection.query(query, values...); row.next();) {
    auto run = read_run(row, connection);
    if (!run) continue;
    winners.push_back({std::move(*run), row.bytes(at), row.bytes(at + 1), read_timing(row, at + 2),
                       row.real(at + 5), row.real(at + 6), row.bytes(at + 7)});
  }
  return winners;
}

std::int64_t now() {
  return std::time(nullptr);
}

}  // namespace

std::optional<Problem> stored_problem(const std::string& key, const sql::Connection& connection) {
  try {
    return Problem::parse(key);
  } catch (const Error& error) {
    if (Problem::is_from_later_release(key)) return std::nullopt;
    fail(Failure::store, "the cache {} holds a damaged row: {}. Run `sparsesmith db check`",
         connection.path(), error.what());
  }
}

void Store::atomically(const std::function<void()>& work) {
  sql::Transaction transaction(connection_);
  work();
  transaction.commit();
}

void Store::for_each_file(const std::function<void(const sql::Connection&, std::int64_t)>& read) const {
  read(connection_, 0);
  std::int64_t first_id = 0;
  for (const sql::Connection& layer : layers_) read(layer, first_id += ids_in_a_file);
}

template <class Select>
std::vector<Winner> Store::layered_winners(Select select) const {
  if (layers_.empty()) return select(connection_);
  std::vector<Winner> winners;
  std::set<std::string> keys;
  for_each_file([&](const sql::Connection& file, std::int64_t first_id) {
    for (Winner& winner : select(file)) {
      winner.run.id += first_id;
      if (keys.insert(winner.run.device + winner.run.compiler + winner.run.problem.key()).second)
        winners.push_back(std::move(winner));
    }
  });
  return winners;
}

void Store::begin_run(Run& run) {
  if (run.started_at == 0) run.started_at = now();
  if (run.uid.empty()) {
    std::random_device entropy;
    run.uid = text("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy());
  }
  atomically([&] {
    connection_.run("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", run.uid,
                    run.device, run.compiler, run.problem.shape_key(), run.problem.bucket, run.batch,
                    run.preset, run.workload, run.real_sample, run.label, run.seed, run.strategy,
                    run.budget_s, run.started_at, run.finished, facts_text(run));
    run.id = connection_.last_row_id();
    connection_.run("DELETE FROM marks WHERE name = 'export'");
  });
}

void Store::finish_run(const Run& run) {
  atomically([&] {
    connection_.run("UPDATE runs SET finished = 1, label = ?, facts = ? WHERE id = ?", run.label,
                    facts_text(run), run.id);
  });
}

std::vector<Run> Store::runs() const {
  std::vector<Run> runs;
  for_each_file([&](const sql::Connection& file, std::int64_t first_id) {
    for (Run& run : select_runs(file, "ORDER BY id")) runs.emplace_back(std::move(run)).id += first_id;
  });
  return runs;
}

std::vector<Run> Store::runs_of(const std::string& device, const Problem& problem) const {
  return select_runs(connection_, "WHERE device = ? AND shape = ? AND bucket = ? ORDER BY id DESC", device,
                     problem.shape_key(), problem.bucket);
}

void Store::add_trial(std::int64_t run, const Trial& trial) {
  constexpr std::size_t longest_log = 4096;
  atomically([&] {
    connection_.run("INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", run,
                    trial.config, trial.source, name_of(trial.verdict), trial.timing.time_us,
                    trial.timing.spread, trial.timing.samples, trial.resources.registers,
                    trial.resources.local_bytes, trial.resources.shared_bytes, trial.resources.occupancy,
                    trial.elapsed_s, std::string_view(trial.log).substr(0, longest_log));
  });
}

std::vector<Trial> Store::trials(std::int64_t run) const {
  std::vector<Trial> trials;
  const auto layer = static_cast<std::size_t>(run / ids_in_a_file);
  const bool is_layered = layer > 0 && layer <= layers_.size();
  auto row = (is_layered ? layers_[layer - 1] : connection_)
                 .query(
                     "SELECT config, source, status, time_us, spread, samples, registers, local_bytes, "
                     "shared_bytes, "
                     "occupancy, "
                     "elapsed_s, log FROM trials WHERE run = ? ORDER BY id",
                     is_layered ? run % ids_in_a_file : run);
  while (row.next()) {
    if (is_later_verdict(row.bytes(2))) continue;
    trials.push_back({row.bytes(0), row.bytes(1), parse_verdict(row.bytes(2)), read_timing(row, 3),
                      Resources{row.small_integer(6), row.small_integer(7), row.integer(8), row.real(9)},
                      row.real(10), row.bytes(11)});
  }
  return trials;
}

std::int64_t Store::trial_count() const {
  std::int64_t count = 0;
  for_each_file([&](const sql::Connection& file, std::int64_t) {
    count += file.scalar("SELECT count(*) FROM trials");
  });
  return count;
}

void Store::put_winner(const Winner& winner) {
  const Run& run = winner.run;
  atomically([&] {
    connection_.run("INSERT OR REPLACE INTO winners VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    run.device, run.problem.shape_key(), run.problem.bucket, run.compiler, run.id,
                    winner.config, winner.source, winner.timing.time_us, winner.timing.spread,
                    winner.timing.samples, winner.default_us, winner.yardstick_us, winner.noise);
  });
}

std::vector<Winner> Store::winners() const {
  return layered_winners(
      [](const sql::Connection& file) { return select_winners(file, "ORDER BY runs.id"); });
}

std::vector<Winner> Store::winners_like(const std::string& device, const Problem& problem) const {
  return layered_winners([&](const sql::Connection& file) {
    return select_winners(file, "WHERE winners.device = ? AND winners.shape = ? ORDER BY runs.id DESC",
                          device, problem.shape_key());
  });
}

std::string Store::winners_stamp() const {
  std::string stamp;
  for_each_file([&](const sql::Connection& file, std::int64_t) {
    auto row = file.query("SELECT count(*), total(run), total(time_us) FROM winners");
    if (row.next()) stamp += text("{} {} {};", row.integer(0), row.real(1), row.real(2));
  });
  return stamp;
}

void Store::put_binary(const std::string& source, int architecture, const Binary& binary) {
  atomically([&] {
    connection_.run("INSERT OR REPLACE INTO cubins VALUES (?, ?, ?, ?, ?, ?)", source, architecture,
                    binary.compiler, sql::Blob{binary.image}, digest(source + binary.image), now());
  });
}

std::vector<Binary> Store::binaries(const std::string& source, int architecture) const {
  std::vector<Binary> sound;
  for_each_file([&](const sql::Connection& file, std::int64_t) {
    if (anyone_can_write(file.path())) return;
    auto row = file.query(
        "SELECT image, compiler, checksum FROM cubins WHERE source = ? AND architecture = ? ORDER BY "
        "compiler",
        source, architecture);
    while (row.next()) {
      Binary binary{row.bytes(0), row.bytes(1)};
      if (digest(source + binary.image) == row.bytes(2)) sound.push_back(std::move(binary));
    }
  });
  return sound;
}

}  // namespace sparsesmith
