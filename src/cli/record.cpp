#include <algorithm>
#include <limits>

#include "cli/selection.hpp"
#include "cli/vocabulary.hpp"
#include "core/error.hpp"
#include "core/parallel.hpp"
#include "tuner/device_bench.hpp"
#include "tuning/recording_file.hpp"

namespace sparsesmith::cli {
namespace {

/// A catalog's space with some parameters held at one value, in the families that have them.
class PinnedSpace final : public SearchSpace {
 public:
  PinnedSpace(const Catalog& catalog, const std::vector<std::string>& pins) : catalog_(catalog) {
    branches_ = CatalogSpace(catalog).branches();
    for (const std::string& pin : pins) {
      const std::vector<std::string> parts = split(config_text_for(pin), '=');
      bool used = false;
      for (Branch& branch : branches_) {
        for (Parameter& parameter : branch.parameters) {
          if (parts.size() != 2 || parameter.name != parts[0] ||
              std::ranges::count(parameter.values, parts[1]) == 0)
            continue;
          parameter.values = {parts[1]};
          used = true;
        }
      }
      require(used, "--fix is '{}'; give NAME=VALUE with a value that some family has", excerpt(pin));
    }
  }

  bool is_legal(const Point& point) const override { return catalog_.admit(config_of(point)).has_value(); }

 private:
  const Catalog& catalog_;
};

}  // namespace

int record_command(const Invocation& invocation) {
  const Options& options = invocation.options;
  const std::vector<Workload> workloads = invocation.named_workloads();
  require(!workloads.empty() && options.problem.presets.size() <= 1, "record takes one problem");
  const Workload& workload = workloads.front();
  const std::unique_ptr<Device> device =
      invocation.platform.open_device(selected_devices(invocation).front());
  device->require_compiler();
  require_runnable(invocation.platform, device->info(), workloads);
  const Direction direction = options.backward ? Direction::backward : Direction::forward;
  require(!options.backward || workload.problem.directions().size() > 1, "{} has no backward pass",
          workload.title());
  const Catalog catalog = invocation.platform.catalog(workload.problem.facing(direction), device->info());
  const PinnedSpace space(catalog, options.pins);
  std::vector<Point> points;
  Random random(0);
  for (std::size_t branch = 0; branch < space.branches().size(); ++branch) {
    std::ranges::copy(space.sample(branch, std::numeric_limits<std::size_t>::max(), random),
                      std::back_inserter(points));
  }
  invocation.log(LogLevel::warn, text("timing {} configs", points.size()));

  ActivityLog no_log;
  CompilePool pool(*device, usable_cores(), no_log);
  Fixture fixture(*device, workload.problem, workload.batches());
  std::optional<Loaded> partner;
  if (fixture.has_saved_state()) {
    const Problem other =
        workload.problem.facing(options.backward ? Direction::forward : Direction::backward);
    partner = pool.load(invocation.platform.catalog(other, device->info()).guesses().front().plan, {});
  }
  DeviceBench bench(catalog, *invocation.platform.sources, pool, fixture, no_log, partner);
  for (const Point& point : points) bench.expect(space.config_of(point));
  std::map<Point, Recorded> entries;
  for (const Point& point : points) {
    Recorded& recorded = entries[point];
    if (!bench.admit(space.config_of(point)).ok()) continue;
    const std::vector<double> times = bench.time(0, 32);
    recorded = {summarise(times).time_us, {times.begin(), times.end()}};
  }
  write_output(options.output, recording_json({space.branches(), entries}, device->info().key(),
                                              catalog.target().problem.key()));
  return 0;
}

}  // namespace sparsesmith::cli
