#include "workload/workload.hpp"

#include <unistd.h>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "workload/presets.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t batch_count = 4;
/// Not the search's seed: runs with different seeds are then timed on the same indices.
constexpr std::uint64_t generator_seed = 1;

/// Linux grants more memory than it has, and then kills the process that uses it. This counts only what any
/// check needs: the batches, and the reference output with its tolerance.
void require_host_memory(const Workload& workload, const IndexShape& shape) {
  const Problem& problem = workload.problem;
  const IndexRows* sample = workload.sample.get();
  const double length =
      sample == nullptr ? workload.profile.mean_length
                        : static_cast<double>(sample->entries().size()) / static_cast<double>(sample->rows());
  const double needed = static_cast<double>(workload.batch) *
                        (static_cast<double>(problem.rows_per_item() * batch_count) * (8 + 4 * length) +
                         8 * static_cast<double>(shape.table_width));
  const double present =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (needed > present) {
    fail(Failure::out_of_memory,
         "a batch of {} needs over {:.0f} GB of memory to check, and the host has {:.0f} GB", workload.batch,
         needed / 0x1p30, present / 0x1p30);
  }
}

}  // namespace

Profile usual_profile(const IndexShape& shape) {
  constexpr double usual_exponent = 1.05;
  return shape.layout == IndexLayout::padded
             ? profile_for(shape.row_length)
             : zipf_profile(static_cast<int>(shape.row_length), usual_exponent);
}

Workload workload_of(const Problem& problem, std::int64_t batch) {
  Workload workload{problem.facing(Direction::forward), batch, "", {.name = "none"}, nullptr};
  const std::optional<IndexShape> shape = problem.op->index_shape(problem);
  if (!shape) return workload;
  workload.profile = usual_profile(*shape);
  for (const Preset& preset : presets()) {
    if (std::tuple(preset.inputs, preset.width, preset.max_active, preset.index_rows) ==
        std::tuple(shape->table_rows, shape->table_width, shape->row_length,
                   batch * problem.rows_per_item())) {
      workload.preset = preset.name;
      workload.profile = preset.profile;
    }
  }
  return workload;
}

std::vector<Workload> step_workloads() {
  std::vector<Workload> workloads;
  for (const auto& [fields, batch] : step_problems()) {
    Problem problem = Problem::from(fields);
    problem.validate(batch);
    workloads.push_back(workload_of(problem, batch));
  }
  return workloads;
}

std::string Workload::id() const {
  if (!sample) return "generated:" + profile.name;
  const auto entries = sample->entries();
  return "sample:" +
         digest({reinterpret_cast<const char*>(entries.data()), entries.size_bytes()}).substr(0, 12);
}

std::vector<IndexRows> Workload::batches() const {
  const std::int64_t rows = batch * problem.rows_per_item();
  const std::optional<IndexShape> shape = problem.op->index_shape(problem);
  if (!shape && !problem.op->declared.records) return {problem.op->generate_records(rows, generator_seed)};
  if (shape) require_host_memory(*this, *shape);
  // A sample too short for distinct batches is rotated instead, by whole positions.
  const std::int64_t step = sample ? std::min(rows, sample->rows() / batch_count / 2 * 2) : 0;
  std::vector<IndexRows> all(batch_count);
  parallel_for(batch_count, usable_cores(), [&](std::int64_t i) {
    const auto stream = static_cast<std::uint64_t>(i);
    if (sample) {
      all[stream] = sample->cut(i * step, rows);
    } else if (!shape) {
      all[stream] = problem.op->generate_records(rows, generator_seed + stream);
    } else if (shape->parts.empty()) {
      all[stream] = generate_rows(profile, shape->table_rows, rows, generator_seed, stream);
    } else {
      all[stream] = generate_parts(shape->parts, profile.longest / std::ssize(shape->parts), rows,
                                   generator_seed, stream);
    }
  });
  return all;
}

std::shared_future<std::vector<IndexRows>> Workload::start_batches() const {
  return std::async(std::launch::async, [copy = *this] { return copy.batches(); });
}

std::string Workload::title() const {
  return preset.empty() ? problem.describe(batch) : text("{} ({})", preset, problem.describe(batch));
}

}  // namespace sparsesmith
