// out[r] is the sum or the mean of the table rows in bag r. docs/embeddings.md has the contract.
#include "kernels/embedding/embedding_bag/args.h"
#include "kernels/embedding/lookup/lookup_operation.hpp"

namespace sparsesmith {
namespace {

class EmbeddingBag final : public LookupOperation {
 public:
  EmbeddingBag()
      : LookupOperation("embedding-bag",
                        ARGS_TYPE(EmbeddingBagArgs, "kernels/embedding/embedding_bag/args.h"),
                        {.bags = true}) {}

  ContractCases contract_cases() const override {
    return {
        .small =
            {{"bag_weighted",
              "inputs=50 width=7 max_active=8 pooling=sum offsets=1 values=1 values_gradient=1 index=int32",
              41, 1},
             {"bag_mean_sparse_bfloat16",
              "inputs=1100 width=24 max_active=16 pooling=mean gradient=sparse dtype=bfloat16", 40},
             {"bag_huge_table_bfloat16",
              "inputs=600000 width=4 max_active=8 pooling=mean offsets=1 gradient=sparse dtype=bfloat16", 90},
             {"bag_huge_table_long_bags", "inputs=700000 width=1 max_active=128 pooling=sum gradient=sparse",
              70},
             {"bag_crowded", "inputs=40 width=8 max_active=32 pooling=mean index=int32", 70},
             {"bag_very_long", "inputs=60 width=10 max_active=4096 pooling=mean offsets=1", 2}},
        .large = {{"bag_many", "inputs=40000 width=128 max_active=32 pooling=sum", 16400},
                  {"bag_huge_table",
                   "inputs=3000000 width=4 max_active=64 pooling=sum values=1 gradient=sparse", 5000},
                  {"bag_long_means", "inputs=500 width=1031 max_active=256 pooling=mean offsets=1", 31},
                  {"bag_very_long_weighted", "inputs=900 width=72 max_active=8192 pooling=sum values=1", 9},
                  {"bag_weighted_float16",
                   "inputs=900 width=260 max_active=16 pooling=sum values=1 values_gradient=1 dtype=float16 "
                   "index=int32",
                   600, 2},
                  {"bag_frozen_table",
                   "inputs=90 width=64 max_active=4 pooling=sum offsets=1 gradient=none values=1 "
                   "values_gradient=1 index=int32",
                   70},
                  {"bag_all_empty",
                   "inputs=9 width=8 max_active=4 pooling=mean offsets=1 gradient=sparse index=int32", 6, 0,
                   true}}};
  }
};

}  // namespace

DEFINE_OPERATION(EmbeddingBag, embedding_bag)

}  // namespace sparsesmith
