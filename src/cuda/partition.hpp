// Green contexts, which have only some of a GPU's multiprocessors.
#pragma once

#include <optional>

#include "cuda/driver.hpp"

namespace sparsesmith::cuda {

/// The multiprocessors of the green context that a stream belongs to, if it belongs to one.
std::optional<int> processors_of(void* stream);

/// The driver rounds a partition up to a size that the GPU allows. This gives that size, and makes no
/// context.
int partition_size(int ordinal, int processors);

/// A green context of our own. It shares the primary context's memory and modules.
class Partition {
 public:
  Partition(int ordinal, int processors);
  ~Partition();
  Partition(const Partition&) = delete;
  Partition& operator=(const Partition&) = delete;

  CUstream new_stream() const;

 private:
  void* context_ = nullptr;
};

}  // namespace sparsesmith::cuda
