#include "kernels/embedding/embedding_bag/args.h"
#include "kernels/embedding/host/host_family.hpp"

namespace sparsesmith {
namespace {

void differentiate_values(const HostRows& rows, const LookupArgs& args, std::int64_t first,
                          std::int64_t last) {
  std::vector<float> gradient;
  for (std::int64_t bag = first; bag < last; ++bag) {
    gradient.assign(static_cast<std::size_t>(rows.width), 0);
    rows.add(gradient.data(), args.grad_out.row(static_cast<unsigned>(bag)), rows.width, 1);
    rows.for_each_entry(args, bag, [&](std::int64_t entry, std::int64_t row, float) {
      elements<float>(args_as<EmbeddingBagArgs>(args).grad_values)[entry] =
          rows.dot(gradient.data(), args.weight.row(static_cast<unsigned>(row)));
    });
  }
}

void differentiate_table(const HostSort& sort, std::int64_t first, std::int64_t last) {
  sort.write_gradient(first, last, [&](std::int64_t place, float* sums) {
    sort.gather_gradient(place, sums, sort.rows.width);
  });
}

class CpuRows : public HostFamily {
 public:
  bool serves(const Operation& operation) const override { return is_plain_lookup(operation); }

  Plan plan(const LookupTarget& target, const Config& config) const override {
    const LookupProblem& problem = target.problem;
    HostPlan host(problem, config);
    if (problem.direction == Direction::forward) {
      host.add_loop({}, &HostRows::look_up);
      return host.plan;
    }
    if (problem.values_gradient) {
      host.add_loop(1, [](const HostRows&, const LookupArgs& args, std::int64_t, std::int64_t) {
        std::fill_n(elements<float>(args_as<EmbeddingBagArgs>(args).grad_values), args.entries, 0.0F);
      });
      host.add_loop({}, differentiate_values);
    }
    if (problem.gradient != TableGradient::none) {
      host.add_sort();
      host.add_gradient_loop(differentiate_table);
    }
    return host.plan;
  }
};

}  // namespace

DEFINE_FAMILY(CpuRows, cpu_rows)

}  // namespace sparsesmith
