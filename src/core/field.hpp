// How code that knows no operation reaches into an operation's argument struct.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>
#include <vector>

#include "core/args.h"

namespace sparsesmith {

/// A member of type T in a struct that derives from Args. ARGS_FIELD makes one.
template <class T>
struct Field {
  std::size_t offset = 0;
  const char* name = "";

  T& in(Args& args) const { return *reinterpret_cast<T*>(reinterpret_cast<std::byte*>(&args) + offset); }
  const T& in(const Args& args) const { return in(const_cast<Args&>(args)); }

  /// Where this field starts an array, gives another of the array's elements.
  Field operator+(int index) const { return {offset + static_cast<std::size_t>(index) * sizeof(T), name}; }
  bool operator==(const Field& other) const { return offset == other.offset; }
};

#define ARGS_FIELD(Struct, member) \
  (::sparsesmith::Field<std::remove_cvref_t<decltype(Struct::member)>>{offsetof(Struct, member), #member})

/// Views `args` as the struct of the operation that it is known to belong to.
template <class Struct>
const Struct& args_as(const Args& args) {
  return static_cast<const Struct&>(args);
}

/// A copy of some operation's whole argument struct.
class OwnedArgs {
 public:
  /// The struct starts as zeros.
  explicit OwnedArgs(std::size_t bytes) : bytes_(bytes) {}

  template <class Struct>
    requires std::is_base_of_v<Args, Struct>
  OwnedArgs(const Struct& args) : bytes_(sizeof args) {
    std::memcpy(bytes_.data(), &args, sizeof args);
  }

  Args& operator*() { return *reinterpret_cast<Args*>(bytes_.data()); }
  const Args& operator*() const { return *reinterpret_cast<const Args*>(bytes_.data()); }
  Args* operator->() { return &**this; }
  const Args* operator->() const { return &**this; }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace sparsesmith
