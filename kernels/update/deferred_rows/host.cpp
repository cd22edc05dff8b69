#include "kernels/update/deferred_rows/host.hpp"

#include <algorithm>
#include <atomic>

#include "kernels/update/deferred_rows/history.h"
#include "kernels/update/update/host_step.hpp"

namespace sparsesmith {

void replay_on_host(const DeferredArgs& args, std::int64_t width, int row, bool wanted) {
  const DeferredTable& table = args.tables[args.owner_of(row)];
  const std::int64_t start = (row - table.first_row) * width, end = start + width;
  const float* gradient = elements<float>(table.tensor.gradient);
  const deferred::Job job =
      deferred::claim(args, row, wanted,
                      deferred::needs_scan(table) &&
                          std::any_of(gradient + start, gradient + end, [](float g) { return g != 0; }));
  if (job.steps == 0) return;
  ++std::atomic_ref(elements<HistoryHeader>(table.header)->visits);
  const auto step = host_step_for(static_cast<UpdateRule>(args.rule));
  for (std::int64_t first = start; first < end; first += piece_elements) {
    for (unsigned left = job.steps; left > 0; --left) {
      step({table.tensor, first, std::min<std::int64_t>(end - first, piece_elements)},
           deferred::coefficients_of(table, table.clock() + 1 - left), left == 1 && job.has_gradient != 0);
    }
  }
}

void close_steps_on_host(const DeferredArgs& args) {
  for (int t = 0; t < args.table_count; ++t) deferred::close_step(args.tables[t]);
}

}  // namespace sparsesmith
