// An operation describes itself through this interface. docs/adding-an-operation.md shows how to write one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/config.hpp"
#include "core/device.hpp"
#include "core/example.hpp"
#include "core/index_rows.hpp"
#include "core/plan.hpp"
#include "core/problem.hpp"
#include "core/record_type.hpp"
#include "core/workshop.hpp"

namespace sparsesmith {

/// What holds for all of an operation's problems.
struct Declaration {
  std::string name;
  std::vector<Option> options;  ///< In the order of the problem key.
  ArgsType args;
  int rows_per_item = 1;
  std::string items = "rows";  ///< What its batch counts.
  std::string yardstick;       ///< The family that its speed-ups are quoted against, if it has one.
  bool accumulates = false;    ///< Whether backward can add to the gradients instead of overwriting them.
  /// Whether a sample of its batch may go into a file that others can read. Token indices would spell out a
  /// text.
  bool batch_is_public = false;
  std::optional<RecordType> records;
};

/// What a command line says about a problem.
struct Request {
  OptionValues typed, preset;
  std::optional<SampleShape> sample;
};

/// What was measured of the batch that a problem was tuned on.
struct BatchFacts {
  double items, mean_row_length, distinct_indices;
};

/// The bytes from which reports work out bandwidths and floors.
struct BytesMoved {
  double useful = 0;        ///< What the pass asks for, in the caller's type. Its bandwidth counts these.
  double through_l1 = 0;    ///< The useful bytes in the form in which the config reads them.
  double least_memory = 0;  ///< What must cross device memory; 0 where arithmetic bounds the pass instead.
};

/// What an operation means, apart from any way of computing it. Operations derive from OperationOf.
class Operation {
 public:
  explicit Operation(Declaration declaration);
  virtual ~Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  const Declaration declared;
  const std::string& name() const { return declared.name; }
  /// The bytes of a Problem that hold this operation's options are all ones here.
  const Problem::OptionBytes& option_mask() const { return option_mask_; }
  /// The options that have a range. Every launch checks these.
  const std::vector<const Option*>& counts() const { return counts_; }

  /// Checks what the options' own ranges cannot, and gives equivalent problems one form.
  virtual void normalise(Problem& problem) const = 0;
  virtual bool has_backward(const Problem& problem) const = 0;
  /// The inputs, apart from the batch, and the reference outputs. `batch` has the indices or the record of
  /// each row of the launch, or else an empty row.
  virtual Example example(const Problem& problem, const IndexRows& batch, ExampleOptions options) const = 0;
  virtual BytesMoved bytes_moved(const Problem& problem, const BatchFacts& batch,
                                 std::string_view config) const = 0;
  virtual ContractCases contract_cases() const = 0;

  /// By default, the description is the batch and each option that differs from its default.
  virtual std::string describe(const Problem& problem, std::int64_t batch) const;
  /// The option values that a command line stands for. By default, typed ones override the preset's.
  virtual OptionValues complete(const Request& request) const;
  /// The bytes of state from forward to backward. No config can change it.
  virtual Extent saved_bytes(const Problem& /*problem*/) const { return {}; }
  /// The format in which a forward config leaves the saved state. The tuner pairs configs by it.
  virtual std::string saved_format(const Config& /*forward*/) const { return {}; }
  /// The most workspace that a plan may use for so many rows, apart from its staging regions.
  virtual std::int64_t workspace_limit(const Problem& /*problem*/, std::int64_t /*rows*/) const {
    return INT64_MAX;
  }
  /// The workspace beyond that limit that a plan may use if the caller gives it. A caller who gives only the
  /// limit gets another plan.
  virtual std::int64_t extra_workspace(const Problem& /*problem*/, std::int64_t /*rows*/) const { return 0; }

  // These two are for an operation that declares records.
  /// Fills a record of zeros with one that is typical of real batches.
  virtual void generate_record(Random& /*random*/, std::span<std::uint8_t> /*record*/) const {}
  /// Throws, with the cause, if the reference cannot take this record from a user's sample.
  virtual void check_record(std::span<const std::uint8_t> /*record*/) const {}
  /// Gives a batch for an operation that takes no indices.
  IndexRows generate_records(std::int64_t rows, std::uint64_t seed) const;

  // The rest is for an operation that takes indices. The last three serve declared records by default.
  virtual std::optional<IndexShape> index_shape(const Problem& /*problem*/) const { return std::nullopt; }
  /// Problems that differ only in the length of their index rows give the same result here.
  virtual Problem of_any_length(const Problem& problem) const { return problem; }
  virtual std::optional<SampleUse> sample_use(const Request& /*request*/) const { return std::nullopt; }
  /// Turns the rows of a sample file into the operation's own index rows.
  virtual IndexRows arrange_sample(const Problem& /*problem*/, IndexRows rows) const { return rows; }
  /// Gives `batch` as a caller would pass it. A timing rotates through several batches.
  virtual Inputs batch_inputs(const Problem& problem, const IndexRows& batch, Workshop& workshop) const;
  /// Gives a bounded copy of a launch's batch, for which it waits for `stream`, or nothing if the batch would
  /// mislead a tune.
  virtual std::optional<IndexRows> capture(Device& device, const Problem& problem, const Args& args,
                                           void* stream) const;
  /// Where a launch's batch lies, or null if any of it is missing. A backward pass finds its forward pass by
  /// this.
  virtual const void* batch_in(const Args& args) const {
    return declared.records ? declared.records->field.in(args).data : nullptr;
  }

  /// What a fault says, if it is of a kind that this operation's kernels report.
  virtual std::optional<std::string> explain(const Fault& /*fault*/) const { return std::nullopt; }

 private:
  Problem::OptionBytes option_mask_{};
  std::vector<const Option*> counts_;
};

/// An operation whose problem struct is P. It hands that struct to the functions that every operation needs.
template <class P>
class OperationOf : public Operation {
 public:
  using Operation::Operation;

  virtual void normalise(P& /*problem*/) const {}
  virtual bool has_backward(const P& /*problem*/) const { return false; }
  virtual Example example(const P& problem, const IndexRows& batch, ExampleOptions options) const = 0;
  virtual BytesMoved bytes_moved(const P& problem, const BatchFacts& batch,
                                 std::string_view config) const = 0;

 private:
  void normalise(Problem& problem) const final {
    P typed = problem.as<P>();
    normalise(typed);
    problem = typed;
  }
  bool has_backward(const Problem& problem) const final { return has_backward(problem.as<P>()); }
  Example example(const Problem& problem, const IndexRows& batch, ExampleOptions options) const final {
    return example(problem.as<P>(), batch, options);
  }
  BytesMoved bytes_moved(const Problem& problem, const BatchFacts& batch,
                         std::string_view config) const final {
    return bytes_moved(problem.as<P>(), batch, config);
  }
};

/// Gives the registry the operation of `folder`.
#define DEFINE_OPERATION(Class, folder)   \
  const Operation& folder##_operation() { \
    static const Class operation;         \
    return operation;                     \
  }

}  // namespace sparsesmith
