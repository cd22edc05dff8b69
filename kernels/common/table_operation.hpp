// What the NNUE layers and the embedding operations share: a table whose rows are named by indices.
#pragma once

#include "core/operation.hpp"
#include "core/text.hpp"
#include "kernels/common/table_args.h"
#include "kernels/common/table_problem.hpp"

namespace sparsesmith {

/// The options of TableProblem and then `own`, in the order that released problem keys have. Those keys and
/// reports give every table operation the same fields, so a field that `own` lacks is added as a constant.
std::vector<Option> table_options(IndexType default_index_type, const std::vector<Option>& own);

/// The options that a command line gives. Typed values come first, then the sample's, then the preset's.
OptionValues table_values(const Operation& operation, const Request& request);
std::optional<std::int64_t> number_in(const OptionValues& values, const std::string& name);

/// The operation's name, the shape, `own` and then the unusual ones among TableProblem's options.
std::string describe_table(const TableProblem& problem, std::int64_t batch, const std::string& own);

/// Gives the bytes of a pass that reads each named row through L1, and that moves `memory_rows` rows in
/// device memory.
BytesMoved table_bytes_moved(const TableProblem& problem, const BatchFacts& batch, double memory_rows);

template <class P>
class TableOperation : public OperationOf<P> {
 public:
  using OperationOf<P>::OperationOf;

  /// A plan may use 16 bytes for each index slot and table row, and a page for alignment.
  std::int64_t workspace_limit(const Problem& problem, std::int64_t rows) const override {
    const auto table = problem.as<TableProblem>();
    return 16 * (rows * table.max_active + table.inputs) + 4096;
  }

  Problem of_any_length(const Problem& problem) const override {
    P shape = problem.as<P>();
    shape.max_active = 0;
    return shape;
  }

  const void* batch_in(const Args& args) const override { return args_as<TableArgs>(args).indices.data; }

  std::optional<std::string> explain(const Fault& fault) const override {
    if (fault.kind != row_fault) return std::nullopt;
    return text("feature index {} is out of range: the table has {} rows", fault.value, fault.limit);
  }
};

}  // namespace sparsesmith
