#include "runtime/prepared.hpp"

namespace sparsesmith {

Prepared::Prepared(const Problem& for_problem, const OpenDevice& opened, Choice chosen, Texts described,
                   std::shared_ptr<const Executable> loaded, std::shared_ptr<const Prepared> stand_in)
    : problem(for_problem),
      place(opened),
      choice(std::move(chosen)),
      texts(described),
      executable(std::move(loaded)),
      in_graphs(std::move(stand_in)),
      monitor(*opened.device) {
  choice.candidate.plan.steps = std::vector<Step>();
}

LiveTiming Prepared::live_timing() const {
  Monitor::Reading reading = monitor.read();
  if (!reading.was_asked) reading = {.launches = reading.launches};
  const double batch = reading.rows / problem.rows_per_item();
  // A launch never reads its indices on the host, so their number is taken from those that were tuned on.
  const double bytes =
      choice.winner ? bytes_moved(choice.winner->run, batch, choice.winner->config).useful : 0;
  return {place.device->info().key(),
          problem,
          texts.config,
          std::string(name_of(choice.route)),
          reading.launches,
          batch,
          reading.time_us,
          reading.samples,
          bytes};
}

}  // namespace sparsesmith
