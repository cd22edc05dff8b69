#include "runtime/miss_log.hpp"

#include "runtime/runtime.hpp"
#include "workload/sample.hpp"

namespace sparsesmith {

std::optional<Miss> MissLog::note(const Device& device, const Call& call) {
  Miss miss{device.info().key(), call.problem.facing(Direction::forward),
            call.args.rows / call.problem.rows_per_item()};
  if (miss.batch == 0 || !cache_.write([&](Store& store) { miss = store.note_miss(miss); }))
    return std::nullopt;
  return miss;
}

bool MissLog::keep_sample(Device& device, const Call& call, bool insists) {
  const std::optional<Miss> miss = note(device, call);
  const Operation& operation = *call.problem.op;
  if (!miss || !(operation.declared.records || operation.index_shape(call.problem))) return false;
  std::string refusal;
  cache_.write([&](const Store& store) { refusal = store.why_no_sample_of(call.problem); });
  if (!refusal.empty()) {
    log_.warn_once("private sample", refusal);
    return false;
  }
  const auto rows = operation.capture(device, call.problem, call.args, call.stream);
  if (!rows) return true;
  const bool degenerate = is_degenerate(*rows);
  if (insists || !degenerate || !miss->has_sample) {
    const std::string packed = pack_rows(*rows);
    cache_.write([&](Store& store) { store.put_sample(miss->device, miss->problem, packed, degenerate); });
  }
  return degenerate && !insists;
}

void MissLog::save_costs(const std::vector<PreparedPointer>& passes, bool only_if_doubled) {
  std::vector<Miss> costs;
  std::vector<std::pair<const Prepared*, std::int64_t>> counts;
  bool is_due = !only_if_doubled;
  for (const PreparedPointer& pass : passes) {
    if (!pass->is_miss) continue;
    const Monitor::Reading reading = pass->monitor.read();
    const std::int64_t all = reading.launches + reading.replays, fresh = all - pass->costed_launches;
    if (fresh == 0) continue;
    is_due = is_due || fresh >= pass->costed_launches;
    counts.emplace_back(pass.get(), all);
    costs.push_back({.device = pass->place.device->info().key(),
                     .problem = pass->problem.facing(Direction::forward),
                     .launches = pass->problem.direction == Direction::forward ? fresh : 0,
                     .cost_us = static_cast<double>(fresh) * reading.time_us});
  }
  if (costs.empty() || !is_due) return;
  for (const auto& [pass, all] : counts) pass->costed_launches = all;
  cache_.write([&](Store& store) {
    store.atomically([&] {
      for (const Miss& miss : costs) store.add_cost(miss);
    });
  });
}

}  // namespace sparsesmith
