#include "kernels/common/capture.hpp"

#include <algorithm>

#include "kernels/common/slots.h"

namespace sparsesmith {
namespace {

constexpr std::int64_t most_rows = 1 << 16, most_slots = 1 << 25, most_entries = 1 << 22;

template <class Index>
std::optional<IndexRows> capture_as(Device& device, const Problem& problem, const Args& args, void* stream) {
  const std::int64_t slots = problem.max_active;
  const std::int64_t items =
      std::min({std::int64_t{args.rows}, most_rows, most_slots / slots}) / problem.views();
  std::vector<std::vector<Index>> views;
  for (int view = 0; view < problem.views(); ++view) {
    std::vector<Index>& copy = views.emplace_back(static_cast<std::size_t>(items * slots));
    device.download(copy.data(), args.data[slot::indices + view],
                    std::ssize(copy) * std::int64_t{sizeof(Index)}, stream);
  }
  IndexRows rows;
  std::vector<std::int32_t> row;
  for (std::int64_t item = 0; item < items && std::ssize(rows.entries()) < most_entries; ++item) {
    for (const std::vector<Index>& view : views) {
      row.clear();
      for (const Index index :
           std::span(view).subspan(static_cast<std::size_t>(item * slots), static_cast<std::size_t>(slots))) {
        if (index < 0) break;
        if (index >= problem.inputs) return std::nullopt;
        row.push_back(static_cast<std::int32_t>(index));
      }
      rows.add_row(row);
    }
  }
  if (rows.entries().empty()) return std::nullopt;
  return rows;
}

}  // namespace

std::optional<IndexRows> SparseLayerOperation::capture(Device& device, const Problem& problem,
                                                       const Args& args, void* stream) const {
  if (args.rows == 0 || problem.max_active == 0) return std::nullopt;
  return problem.index_type == IndexType::int64 ? capture_as<std::int64_t>(device, problem, args, stream)
                                                : capture_as<std::int32_t>(device, problem, args, stream);
}

}  // namespace sparsesmith
