// out[r] = weight[indices[r]]. docs/embeddings.md has the contract.
#include "kernels/embedding/embedding/args.h"
#include "kernels/embedding/lookup/lookup_operation.hpp"

namespace sparsesmith {
namespace {

class Embedding final : public LookupOperation {
 public:
  Embedding()
      : LookupOperation("embedding", ARGS_TYPE(EmbeddingArgs, "kernels/embedding/embedding/args.h"), {}) {}

  ContractCases contract_cases() const override {
    return {.small = {{"embedding", "inputs=70 width=36 max_active=1", 300, 4}},
            .large = {{"embedding_width_1", "inputs=3 width=1 max_active=1 dtype=float16 index=int32", 5},
                      {"embedding_768_bfloat16", "inputs=3000 width=768 max_active=1 dtype=bfloat16", 4100},
                      {"embedding_sparse", "inputs=300000 width=10 max_active=1 gradient=sparse index=int32",
                       3000, 2},
                      {"embedding_all_negative", "inputs=9 width=8 max_active=1 index=int32", 5, 0, true}}};
  }
};

}  // namespace

DEFINE_OPERATION(Embedding, embedding)

}  // namespace sparsesmith
