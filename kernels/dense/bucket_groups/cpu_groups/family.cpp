// One task sorts the rows by counting.
#include <numeric>

#include "kernels/common/host_fault.h"
#include "kernels/common/planning.hpp"
#include "kernels/dense/bucket_groups/problem.hpp"

namespace sparsesmith {
namespace {

void group_on_host(const GroupingProblem& problem, const GroupingArgs& args) {
  const auto count = static_cast<int>(problem.buckets);
  const auto key_of = [&](int row) {
    const std::int64_t bucket = problem.bucket_of(args, row);
    if (bucket >= 0 && bucket < count) return static_cast<int>(bucket);
    report_on_host(args, bucket_fault, bucket, count);
    return count;
  };
  // Each start is first its bucket's end, and moves back as the rows are placed.
  const std::span starts(args.starts(), static_cast<std::size_t>(count) + 2);
  std::ranges::fill(starts, 0);
  for (int row = 0; row < args.rows; ++row) ++args.starts()[key_of(row)];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int row = args.rows - 1; row >= 0; --row) args.order(count)[--args.starts()[key_of(row)]] = row;
}

class CpuGroups : public FamilyOf<GroupingProblem> {
 public:
  using Target = TargetOf<GroupingProblem>;

  bool supports(const Target& target) const override { return target.device.kind == DeviceKind::cpu; }
  int priority(const Target&) const override { return 10; }
  Space space(const Target&) const override { return {}; }
  Config guess(const Target&) const override { return Config(name()); }

  Plan plan(const Target& target, const Config&) const override {
    return {{{.kernel = make_kernel(target.problem, "cpu_groups", "kernels/dense/bucket_groups/args.h", 1),
              .blocks = {1},
              .host = [problem = target.problem](const Args& args, std::int64_t) {
                group_on_host(problem, args_as<GroupingArgs>(args));
              }}}};
  }
};

}  // namespace

DEFINE_FAMILY(CpuGroups, cpu_groups)

}  // namespace sparsesmith
