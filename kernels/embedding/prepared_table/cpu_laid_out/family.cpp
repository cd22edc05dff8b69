#include "kernels/embedding/host/host_family.hpp"
#include "kernels/embedding/prepared_table/layout.hpp"

namespace sparsesmith {
namespace {

void lay_out(const HostRows& rows, const LookupArgs& args, std::int64_t first, std::int64_t last) {
  const std::int64_t bytes = element::bytes(rows.dtype);
  for (std::int64_t row = first; row < last; ++row) {
    rows.for_each_piece(args, row, [&](char* to, std::int64_t column, std::int64_t count) {
      std::copy_n(args.weight.row(static_cast<unsigned>(row)) + column * bytes, count * bytes, to);
    });
  }
}

void note_lookups(const HostRows& rows, const LookupArgs& args, std::int64_t first, std::int64_t last) {
  const PreparedTableArgs& served = HostRows::served(args);
  std::uint64_t lookups = 0, hits = 0;
  for (std::int64_t bag = first; bag < last; ++bag) {
    rows.for_each_entry(args, bag, [&](std::int64_t entry, std::int64_t row, float) {
      if (entry < served.recent.pitch / 4)
        elements<unsigned>(served.recent)[entry] = static_cast<unsigned>(row);
      ++lookups;
      hits += rows.place_of(args, row) < cold_place ? 1 : 0;
    });
  }
  std::atomic_ref(elements<std::uint64_t>(served.tallies)[0]) += lookups;
  std::atomic_ref(elements<std::uint64_t>(served.tallies)[1]) += hits;
}

class CpuLaidOut : public HostFamily {
 public:
  bool serves(const Operation& operation) const override { return &operation == &prepared_table_operation(); }

  Space space(const LookupTarget& target) const override {
    Space space = HostFamily::space(target);
    add_layout_choices(space, target.problem);
    return space;
  }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    const SourceLayout layout = layout_of(target.problem, config);
    HostPlan host(target.problem, config, layout);
    host.add_loop({}, &HostRows::look_up);
    if (layout.tiered) {
      host.add_loop({}, note_lookups);
    } else {
      host.add_loop(target.problem.inputs, lay_out).sets_up = true;
    }
    host.plan.kept_bytes = laid_out_bytes(target.problem, layout);
    return host.plan;
  }
};

}  // namespace

DEFINE_FAMILY(CpuLaidOut, cpu_laid_out)

}  // namespace sparsesmith
