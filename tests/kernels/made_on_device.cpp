#include <cmath>

#include "tests/kernels/contract.hpp"
#include "tuner/device_workshop.hpp"

namespace sparsesmith {
namespace {

/// Tolerances and results are float64 sums in another order, rounded to float32.
void expect_equal(const HostTensor& made, const HostTensor& host, const HostTensor* tolerance) {
  ASSERT_EQ(std::tuple(made.rows, made.columns, made.typed, made.strided),
            std::tuple(host.rows, host.columns, host.typed, host.strided));
  if (std::memcmp(made.row(0), host.row(0), static_cast<std::size_t>(host.bytes())) == 0) return;
  ASSERT_NE(tolerance, nullptr) << host.field.name;
  for (std::int64_t i = 0; i < host.rows * host.columns; ++i)
    ASSERT_NEAR(made.row(0)[i], host.row(0)[i], tolerance->row(0)[i] / (tolerance == &host ? 1000 : 8)) << i;
}

}  // namespace

void check_example_on_device(Device& device, const ContractShape& contract) {
  const Problem& problem = contract.problem;
  const IndexRows indices = contract.indices();
  const auto example_in = [&](Workshop& workshop) {
    Example example = problem.op->example(problem, indices, {7, contract.awkward, workshop});
    for (const HostTensor& tensor : problem.op->batch_inputs(problem, indices, workshop).tensors)
      example.inputs.tensors.push_back(tensor);
    std::ranges::stable_sort(example.inputs.tensors, {}, [](const HostTensor& t) { return t.field.offset; });
    return example;
  };
  DeviceWorkshop workshop(device, [&](std::int64_t bytes) { return device.allocate(bytes); });
  const Example made = example_in(workshop), host = example_in(Workshop::on_host());
  ASSERT_EQ(made.inputs.tensors.size(), host.inputs.tensors.size());
  ASSERT_EQ(made.outputs.size(), host.outputs.size());
  for (std::size_t i = 0; i < host.inputs.tensors.size(); ++i) {
    workshop.fetch(made.inputs.tensors[i]);
    expect_equal(made.inputs.tensors[i], host.inputs.tensors[i], nullptr);
  }
  for (std::size_t i = 0; i < host.outputs.size(); ++i) {
    SCOPED_TRACE(host.outputs[i].name);
    for (const auto part : {&Expectation::value, &Expectation::tolerance}) {
      workshop.fetch(made.outputs[i].*part);
      expect_equal(made.outputs[i].*part, host.outputs[i].*part,
                   host.outputs[i].is_exact ? nullptr : &host.outputs[i].tolerance);
    }
  }
}

}  // namespace sparsesmith
