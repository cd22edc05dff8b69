#include "kernels/embedding/operation.hpp"

#include "core/parallel.hpp"
#include "kernels/embedding/reference.hpp"
#include "kernels/embedding/slots.h"

namespace sparsesmith {
namespace {

HostTensor integer_tensor(const Problem& problem, int slot, std::span<const std::int64_t> numbers) {
  const bool wide = problem.index_type == IndexType::int64;
  HostTensor tensor(slot, std::ssize(numbers), 1, wide ? 8 : 4);
  if (wide) {
    std::ranges::copy(numbers, tensor.row<std::int64_t>(0));
  } else {
    std::ranges::transform(numbers, tensor.row<std::int32_t>(0),
                           [](std::int64_t n) { return static_cast<std::int32_t>(n); });
  }
  return tensor;
}

class Embedding final : public LookupOperation {
 public:
  Example example(const Problem& problem, const IndexRows& indices, ExampleOptions options) const override {
    LookupReference reference(problem, indices, options.seed);
    Example example = reference.begin_example();
    example.inputs.push_back(reference.weight());
    example.outputs.push_back(reference.pooled());
    HostTensor grad_out(slot::grad_out, indices.rows(), problem.width);
    grad_out.strided = true;
    fill_as(problem.dtype, grad_out, options.seed, 1);
    example.inputs.push_back(grad_out);
    if (problem.embedding.values_gradient) example.outputs.push_back(reference.values_gradient(grad_out));
    reference.add_gradient(example);
    parallel_for(std::ssize(reference.distinct()), usable_cores(), [&](std::int64_t place) {
      reference.expect_gradient(place, reference.gathered_gradient(grad_out, place));
    });
    return example;
  }
};

}  // namespace

std::vector<std::int64_t> download_integers(Device& device, IndexType type, const void* array,
                                            std::int64_t count, void* stream) {
  const auto download = [&]<class Index>(std::vector<Index> numbers) {
    if (count > 0) device.download(numbers.data(), array, count * std::int64_t{sizeof(Index)}, stream);
    return std::vector<std::int64_t>(numbers.begin(), numbers.end());
  };
  const auto size = static_cast<std::size_t>(count);
  return type == IndexType::int64 ? download(std::vector<std::int64_t>(size))
                                  : download(std::vector<std::int32_t>(size));
}

std::vector<HostTensor> LookupOperation::index_tensors(const Problem& problem,
                                                       const IndexRows& indices) const {
  const Lookups lookups(problem, indices);
  const std::span starts(lookups.starts);
  std::vector<HostTensor> tensors{integer_tensor(problem, slot::indices, lookups.indices)};
  if (problem.embedding.offsets)
    tensors.push_back(integer_tensor(problem, slot::offsets, starts.first(starts.size() - 1)));
  if (starts.back() < std::ssize(lookups.indices))
    tensors.push_back(integer_tensor(problem, slot::last_offset, starts.last(1)));
  return tensors;
}

std::optional<IndexRows> LookupOperation::capture(Device& device, const Problem& problem, const Args& args,
                                                  void* stream) const {
  constexpr int most = 1 << 22;
  if (args.entries == 0) return std::nullopt;
  const auto download = [&](int slot, int count) {
    return download_integers(device, problem.index_type, args.data[slot], count, stream);
  };
  const std::vector<std::int64_t> indices = download(slot::indices, std::min(args.entries, most));
  std::vector<std::int64_t> starts;
  if (problem.embedding.offsets) {
    starts = download(slot::offsets, std::min(args.rows, most));
    if (args.rows <= most)
      starts.push_back(args.data[slot::last_offset] == nullptr ? args.entries
                                                               : download(slot::last_offset, 1)[0]);
  } else {
    for (std::int64_t start = 0; start <= std::ssize(indices); start += args.entries / args.rows)
      starts.push_back(start);
  }
  IndexRows rows;
  std::vector<std::int32_t> row;
  for (std::size_t bag = 0; bag + 1 < starts.size() && starts[bag + 1] <= std::ssize(indices); ++bag) {
    if (starts[bag] < 0 || starts[bag] > starts[bag + 1]) return std::nullopt;
    row.clear();
    for (const std::int64_t index :
         std::span(indices.begin() + starts[bag], indices.begin() + starts[bag + 1])) {
      if (index >= problem.inputs) return std::nullopt;
      if (index >= 0 && index != args.padding_index) row.push_back(static_cast<std::int32_t>(index));
    }
    rows.add_row(row);
  }
  if (rows.entries().empty()) return std::nullopt;
  return rows;
}

const Operation& embedding_operation() {
  static const Embedding operation;
  return operation;
}

}  // namespace sparsesmith
