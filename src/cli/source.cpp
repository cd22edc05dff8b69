#include "cli/selection.hpp"
#include "core/error.hpp"
#include "report/table.hpp"
#include "runtime/choice.hpp"

namespace sparsesmith::cli {
namespace {

std::string extent_text(const Extent& extent, std::int64_t rows) {
  if (extent.each == 0) return std::to_string(extent.fixed);
  const std::string growth = extent.group == 1 ? text("{} * rows", extent.each)
                                               : text("{} * ceil(rows / {})", extent.each, extent.group);
  return text("{} ({}{})", extent.at(rows), extent.fixed == 0 ? "" : text("{} + ", extent.fixed), growth);
}

/// Each kernel's constants and entry point are renamed, so that several can share one file.
std::string source_of(const Plan& plan, Direction direction, std::int64_t rows) {
  std::string code;
  for (const Region& region : plan.scratch) {
    if (region.bytes.at(rows) > 0)
      code += text("// args.{}: {} bytes\n", region.field.name, extent_text(region.bytes, rows));
  }
  for (const auto& [field, number] : plan.numbers) code += text("// args.{} = {}\n", field.name, number);
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    const std::string name = text("{}_{}", name_of(direction), i + 1);
    code += text("\n// Launch {}{}: {} blocks of {} threads, {} bytes of dynamic shared memory\n", i + 1,
                 step.needed.holds != nullptr ? text(" (only {})", step.needed.words)
                 : step.sets_up               ? " (once, to lay the table out)"
                                              : "",
                 extent_text(step.blocks, rows), step.kernel.threads, step.shared_bytes);
    code += step.kernel.instantiation(name + "_constants", name + "_" + step.kernel.name);
    if (step.count)
      code += text("// For the GEMMs, rows is now the first word of args.{}.\n", step.count->region.name);
    for (const Gemm& gemm : step.gemms) code += text("// Then cuBLAS: {}\n", gemm.text());
  }
  return code;
}

struct Listing {
  std::string includes, kernels;

  void add(const std::string& title, const Problem& problem, std::int64_t batch, const Candidate& candidate) {
    for (const Step& step : candidate.plan.steps) includes += step.kernel.includes();
    const std::int64_t rows = batch * problem.rows_per_item();
    kernels += text("\n// {}\n// {}, rows = {}\n// {}\n{}", printable(title), problem.key(), rows,
                    candidate.config.text(), source_of(candidate.plan, problem.direction, rows));
  }
};

}  // namespace

int source_command(const Invocation& invocation) {
  const Options& options = invocation.options;
  const std::vector<Workload> named = invocation.named_workloads();
  require(options.problem.presets.size() <= 1, "source takes one problem");
  const Store store = invocation.stored_results(/*variable_may_be_absent=*/true);
  std::vector<Winner> winners = store.winners();
  std::erase_if(winners, [&](const Winner& winner) {
    return !winner.run.device.starts_with("cuda") ||
           (!named.empty() && std::ranges::count(named, winner.run.problem.facing(Direction::forward),
                                                 &Workload::problem) == 0);
  });
  if (!options.device.empty()) {
    const std::string key = invocation.platform.describe(selected_devices(invocation).front()).key();
    std::erase_if(winners, [&](const Winner& winner) { return winner.run.device != key; });
  }
  if (winners.empty())
    fail(Failure::tuning, "{} has no GPU winner{}; run `sparsesmith tune` on a GPU first", store.path(),
         named.empty() ? "" : " for " + named[0].title());

  // The newest run decides, and its partner is the winner of the other direction.
  const Run newest = winners.back().run;
  const Sources& sources = invocation.platform.sources_for(device_of(newest));
  Listing listing;
  for (const Direction direction : newest.problem.directions()) {
    const Problem problem = newest.problem.facing(direction);
    const Choice choice = rank_choices(invocation.platform.catalog(problem, device_of(newest)), sources,
                                       newest.compiler, winners)
                              .front();
    listing.add(text("On {}: {}", newest.device, choice.reason()), problem, newest.batch, choice.candidate);
  }
  print(sources.expand(listing.includes) + listing.kernels);
  return 0;
}

}  // namespace sparsesmith::cli
