#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "core/example.hpp"
#include "core/items.h"
#include "core/numbers.hpp"
#include "core/parallel.hpp"

namespace sparsesmith {

/// An argument struct, as generated source names it.
struct ArgsType {
  std::string name, header;
  std::size_t bytes;
};

#define ARGS_TYPE(Struct, header) (::sparsesmith::ArgsType{#Struct, header, sizeof(Struct)})

/// Where the large tensors of an example are made. This class makes them on the host; a fixture on a GPU has
/// one that makes them there. Once a tensor has been given to `read` or `write`, the host may use its
/// elements again only after `fetch`.
class Workshop {
 public:
  virtual ~Workshop() = default;

  static Workshop& on_host();

  virtual bool is_on_device() const { return false; }

  /// Each gives the address at which plain kernels find the elements.
  template <class T = float>
  const T* read(const HostTensor& tensor) {
    return static_cast<const T*>(place(tensor, /*is_blank=*/false));
  }
  /// The elements are zeros, or what earlier plain kernels have written.
  template <class T = float>
  T* write(const HostTensor& tensor) {
    return static_cast<T*>(place(tensor, /*is_blank=*/true));
  }
  /// The array must outlive the next `run`.
  template <class T>
  const T* read(std::span<const T> array) {
    return static_cast<const T*>(place(array.data(), static_cast<std::int64_t>(array.size_bytes())));
  }

  virtual void fetch(const HostTensor& /*tensor*/) {}

  /// Calls `work_on(args, item)` for each item, after all earlier runs.
  template <class A>
  void run(const ArgsType& type, A args, std::int64_t items) {
    if (is_on_device()) return run_on_device(type, args, items);
    constexpr std::int64_t piece = 1 << 12;
    parallel_for(ceil_div(items, piece), usable_cores(), [&](std::int64_t task) {
      for (std::int64_t i = task * piece; i < std::min(items, (task + 1) * piece); ++i) work_on(args, i);
    });
  }

  /// The same for a plain kernel that only a device can run.
  template <class A>
  void run_on_device(const ArgsType& type, A args, std::int64_t items) {
    args.items = items;
    enqueue(type, args, items);
  }

 private:
  virtual void* place(const HostTensor& tensor, bool /*is_blank*/) { return tensor.row(0); }
  virtual const void* place(const void* array, std::int64_t /*bytes*/) { return array; }
  virtual void enqueue(const ArgsType& type, const OwnedArgs& args, std::int64_t items);
};

}  // namespace sparsesmith
