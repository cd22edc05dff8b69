#include "workload/workload.hpp"

#include "core/parallel.hpp"
#include "core/text.hpp"

namespace sparsesmith {
namespace {

constexpr std::int64_t batch_count = 4;
/// Not the search's seed: runs with different seeds are then timed on the same indices.
constexpr std::uint64_t generator_seed = 1;

}  // namespace

std::string Workload::id() const {
  if (!sample) return "generated:" + profile.name;
  const auto entries = sample->entries();
  return "sample:" +
         digest({reinterpret_cast<const char*>(entries.data()), entries.size_bytes()}).substr(0, 12);
}

std::vector<IndexRows> Workload::batches() const {
  const std::int64_t rows = batch * problem.views();
  // A sample too short for distinct batches is rotated instead, by whole positions.
  const std::int64_t step = sample ? std::min(rows, sample->rows() / batch_count / 2 * 2) : 0;
  std::vector<IndexRows> all(batch_count);
  parallel_for(batch_count, usable_cores(), [&](std::int64_t i) {
    all[static_cast<std::size_t>(i)] =
        sample ? sample->cut(i * step, rows)
               : generate_rows(profile, problem.inputs, rows, generator_seed, static_cast<std::uint64_t>(i));
  });
  return all;
}

std::string Workload::title() const {
  return preset.empty() ? problem.describe(batch) : text("{} ({})", preset, problem.describe(batch));
}

}  // namespace sparsesmith
