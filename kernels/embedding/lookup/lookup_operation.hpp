#pragma once

#include "kernels/common/table_operation.hpp"
#include "kernels/embedding/lookup/args.h"
#include "kernels/embedding/lookup/problem.hpp"

namespace sparsesmith {

/// What the embedding operations share: their options, and their indices as one flat list.
class LookupOperation : public TableOperation<LookupProblem> {
 public:
  /// What an operation has beyond a plain lookup. The options for anything else must keep their defaults.
  struct Features {
    bool bags = false, linear_layer = false, served = false;
  };

  LookupOperation(std::string name, ArgsType args, Features features);

  void normalise(LookupProblem& problem) const override;
  bool has_backward(const LookupProblem& problem) const override;
  std::string describe(const Problem& problem, std::int64_t batch) const override;
  OptionValues complete(const Request& request) const override;
  /// Gives the example of a plain lookup or of pooled bags, with no linear layer after them.
  Example example(const LookupProblem& problem, const IndexRows& indices,
                  ExampleOptions options) const override;
  BytesMoved bytes_moved(const LookupProblem& problem, const BatchFacts& batch,
                         std::string_view config) const override;

  std::optional<IndexShape> index_shape(const Problem& problem) const override;
  std::optional<SampleUse> sample_use(const Request& request) const override;
  Inputs batch_inputs(const Problem& problem, const IndexRows& indices, Workshop& workshop) const override;
  std::optional<IndexRows> capture(Device& device, const Problem& problem, const Args& args,
                                   void* stream) const override;
  std::optional<std::string> explain(const Fault& fault) const override;

 private:
  bool looks_up_single_rows(const Request& request) const;

  Features features_;
};

/// Gives the first `count` elements of one of a launch's integer arrays. It waits for `stream`.
std::vector<std::int64_t> download_integers(Device& device, IndexType type, const void* array,
                                            std::int64_t count, void* stream);

}  // namespace sparsesmith
