#pragma once

#include "serving/served_table.hpp"
#include "sparsesmith/embedding.h"

namespace sparsesmith {

/// A served table is given the table with a sample of lookups, a sample alone, or a lookup with its output.
enum class TableUse { create, rank, look_up };

TableCall make_table_call(const sparsesmith_embedding_args* given, TableUse use);

}  // namespace sparsesmith
