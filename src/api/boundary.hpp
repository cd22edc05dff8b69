// What every C function does on its way in and out.
#pragma once

#include <algorithm>
#include <cstring>
#include <new>

#include "core/error.hpp"
#include "runtime/fork_guard.hpp"
#include "runtime/runtime.hpp"
#include "sparsesmith/sparsesmith.h"

struct sparsesmith_runtime : sparsesmith::Runtime {
  using Runtime::Runtime;
};

namespace sparsesmith {

inline thread_local std::string last_error;

inline sparsesmith_status status_of(Failure kind) {
  switch (kind) {
    case Failure::invalid_argument:
      return SPARSESMITH_INVALID_ARGUMENT;
    case Failure::workspace_too_small:
      return SPARSESMITH_WORKSPACE_TOO_SMALL;
    case Failure::bad_index:
      return SPARSESMITH_BAD_INDEX;
    case Failure::not_finite:
      return SPARSESMITH_NOT_FINITE;
    case Failure::unavailable:
    case Failure::busy:
      return SPARSESMITH_UNAVAILABLE;
    case Failure::out_of_memory:
      return SPARSESMITH_OUT_OF_MEMORY;
    default:
      return SPARSESMITH_FAILED;
  }
}

template <class Work>
sparsesmith_status guarded(Work work) {
  const ForkGuard guard;
  try {
    work();
    return SPARSESMITH_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return status_of(error.kind());
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // Short enough to need no allocation.
    return SPARSESMITH_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
    return SPARSESMITH_FAILED;
  }
}

template <class T>
T& non_null(T* pointer, const char* name) {
  require(pointer != nullptr, "{} is NULL", name);
  return *pointer;
}

/// A caller's struct at today's size. Fields that it was built without are zero. Fields that we were built
/// without must be zero, or the caller is asking for something that we would silently not do.
template <class Struct>
Struct at_current_size(const Struct* given) {
  require(given != nullptr, "a struct pointer is NULL");
  const std::uint64_t size = given->struct_size;
  require(size >= 2 * sizeof size && size <= 4096, "struct_size is {}; set it to the struct's sizeof", size);
  const auto* bytes = reinterpret_cast<const char*>(given);
  const std::size_t known = std::min<std::size_t>(size, sizeof(Struct));
  require(std::all_of(bytes + known, bytes + size, [](char byte) { return byte == 0; }),
          "the struct sets fields that this release does not have; upgrade the library");
  Struct current{};
  std::memcpy(&current, given, known);
  return current;
}

/// The size of a struct that is to be filled in.
template <class Struct>
std::uint64_t size_of(Struct* result, const char* name) {
  return at_current_size(&non_null(result, name)).struct_size;
}

/// Writes as much of `filled` as the caller's struct has room for.
template <class Struct>
void give(Struct* result, const Struct& filled) {
  std::memcpy(result, &filled, std::min<std::size_t>(filled.struct_size, sizeof filled));
}

inline sparsesmith_choice choice_of(const Prepared& prepared, std::uint64_t size,
                                    std::int64_t workspace_bytes) {
  return {size,
          workspace_bytes,
          prepared.texts.config,
          prepared.texts.reason,
          prepared.texts.key,
          prepared.choice.winner ? prepared.choice.winner->timing.time_us : 0,
          static_cast<std::int32_t>(prepared.choice.route)};
}

}  // namespace sparsesmith
