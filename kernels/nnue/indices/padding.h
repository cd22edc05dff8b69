// The plain kernel that lays index rows out as a trainer does. An item is a slot.
#pragma once

#include "core/items.h"

namespace sparsesmith {

struct PaddingArgs : ItemArgs {
  const unsigned long* starts;
  const int* entries;
  void* slots;
  long long max_active, inputs;
  int views, view, index_bytes;
};

/// Every other row has a valid index in the slots after its end, which kernels must ignore.
SPARSESMITH_SHARED void work_on(const PaddingArgs& a, long long item) {
  const long long position = item / a.max_active, row = position * a.views + a.view;
  const unsigned long entry = a.starts[row] + static_cast<unsigned long>(item % a.max_active),
                      end = a.starts[row + 1];
  const long long index = entry < end                         ? a.entries[entry]
                          : entry == end || position % 2 == 0 ? -1
                                                              : position % a.inputs;
  if (a.index_bytes == 8) {
    static_cast<long long*>(a.slots)[item] = index;
  } else {
    static_cast<int*>(a.slots)[item] = static_cast<int>(index);
  }
}

}  // namespace sparsesmith
