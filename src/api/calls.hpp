// From the C structs to validated calls. Each failure names the field.
#pragma once

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "runtime/runtime.hpp"
#include "sparsesmith/embedding.h"

namespace sparsesmith {

/// What the caller is about to do, and so how much of the struct must be filled in.
enum class Purpose { size_query, prepare, launch };

Call make_call(const sparsesmith_sparse_linear_args* given, Direction direction, Purpose purpose);
Call make_call(const sparsesmith_double_transformer_args* given, Direction direction, Purpose purpose);
Call make_call(const sparsesmith_composed_transformer_args* given, Direction direction, Purpose purpose);
Call make_call(const sparsesmith_embedding_args* given, Direction direction, Purpose purpose);
Call make_call(const sparsesmith_embedding_linear_args* given, Direction direction, Purpose purpose);

/// What a served table is given: the table with a sample of lookups, a sample alone, or a lookup with its
/// output.
enum class TableUse { create, rank, look_up };
Call make_table_call(const sparsesmith_embedding_args* given, TableUse use);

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

}  // namespace sparsesmith
