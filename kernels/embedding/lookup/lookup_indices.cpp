// How the embedding operations' indices pass between IndexRows and a launch's arrays.
#include "kernels/embedding/lookup/lookup_operation.hpp"
#include "kernels/embedding/reference/reference.hpp"

namespace sparsesmith {
namespace {

std::vector<BadInput> bad_inputs_for(const LookupProblem& problem, std::int64_t rows, std::int64_t entries) {
  // The far index is valid if it is cut to 32 bits, so it catches a kernel that truncates.
  const int bytes = problem.index_bytes();
  const std::int64_t far = std::int64_t{1} << (8 * bytes - 2);
  const Field<Tensor> indices = ARGS_FIELD(LookupArgs, indices), offsets = ARGS_FIELD(LookupArgs, offsets);
  std::vector<BadInput> bad;
  if (entries > 0) bad = {{indices, 0, bytes, problem.inputs}, {indices, 0, bytes, far}};
  if (entries > 0 && problem.pooling != Pooling::none) bad.push_back({indices, 0, bytes, -1});
  if (!problem.offsets) return bad;
  bad.push_back({offsets, 0, bytes, 1, "offset"});
  for (const std::int64_t offset : {std::int64_t{-1}, entries + 1, far})
    bad.push_back({offsets, rows / 2, bytes, offset, "offset"});
  return bad;
}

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

Inputs LookupOperation::batch_inputs(const Problem& any_problem, const IndexRows& indices, Workshop&) const {
  const auto problem = any_problem.as<LookupProblem>();
  const Lookups lookups(problem, indices);
  const std::span starts(lookups.starts);
  const std::int64_t entries = std::min(std::ssize(lookups.indices), largest_entries);
  Inputs inputs{
      .tensors = {integer_tensor(problem.index_type, ARGS_FIELD(LookupArgs, indices), lookups.indices)},
      .bad_inputs = bad_inputs_for(problem, indices.rows(), entries)};
  inputs.set(ARGS_FIELD(LookupArgs, entries), static_cast<int>(entries));
  if (problem.offsets)
    inputs.tensors.push_back(
        integer_tensor(problem.index_type, ARGS_FIELD(LookupArgs, offsets), starts.first(starts.size() - 1)));
  if (starts.back() < std::ssize(lookups.indices))
    inputs.tensors.push_back(
        integer_tensor(problem.index_type, ARGS_FIELD(LookupArgs, last_offset), starts.last(1)));
  return inputs;
}

std::optional<IndexRows> LookupOperation::capture(Device& device, const Problem& any_problem,
                                                  const Args& any_args, void* stream) const {
  const auto problem = any_problem.as<LookupProblem>();
  const auto& args = args_as<LookupArgs>(any_args);
  constexpr int most = 1 << 22;
  if (args.entries == 0) return std::nullopt;
  const auto download = [&](const Tensor& array, int count) {
    return download_integers(device, problem.index_type, array.data, count, stream);
  };
  const std::vector<std::int64_t> indices = download(args.indices, std::min(args.entries, most));
  std::vector<std::int64_t> starts;
  if (problem.offsets) {
    starts = download(args.offsets, std::min(args.rows, most));
    if (args.rows <= most)
      starts.push_back(args.last_offset.data == nullptr ? args.entries : download(args.last_offset, 1)[0]);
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

}  // namespace sparsesmith
