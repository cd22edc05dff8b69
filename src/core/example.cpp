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
      data_(static_cast<char*>(std::calloc(static_cast<std::size_t>(bytes()) + 1, 1)), &std::free) {
  if (!data_) {
    fail(Failure::out_of_memory, "the host has no {} MB for a {} x {} matrix; try a smaller problem",
         bytes() >> 20, rows, columns);
  }
}

HostTensor HostTensor::part(Field<Tensor> new_field, std::int64_t first, std::int64_t count) const {
  HostTensor view = *this;
  view.field = new_field;
  view.rows = count;
  view.first_row_ += first;
  return view;
}

HostTensor HostTensor::whole() const {
  return part(field, -first_row_, all_rows_);
}

}  // namespace sparsesmith
