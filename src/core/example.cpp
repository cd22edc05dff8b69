#include "core/example.hpp"

#include <cstdlib>

#include "core/error.hpp"

namespace sparsesmith {

HostTensor::HostTensor(Field<Tensor> field, std::int64_t rows, std::int64_t columns, int element_bytes)
    : field(field),
      rows(rows),
      columns(columns),
      element_bytes(element_bytes),
      // calloc leaves pages untouched, and most rows of a table's gradient are never written.
      data_(std::calloc(static_cast<std::size_t>(bytes()) + 1, 1), &std::free) {
  if (!data_) {
    fail(Failure::out_of_memory, "the host has no {} MB for a {} x {} matrix; try a smaller problem",
         bytes() >> 20, rows, columns);
  }
}

HostTensor HostTensor::part(Field<Tensor> new_field, std::int64_t first, std::int64_t count) const {
  HostTensor view = *this;
  view.field = new_field;
  view.rows = count;
  view.data_ = {data_, row<char>(0) + first * columns * element_bytes};
  return view;
}

}  // namespace sparsesmith
