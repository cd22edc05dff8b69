/* The dense layers of the C interface. The conventions, and the fields that are not explained here, are those
 * of sparsesmith.h. */
#ifndef SPARSESMITH_DENSE_H
#define SPARSESMITH_DENSE_H

#include "sparsesmith/sparsesmith.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Lists rows by their buckets. The passes of a step's bucketed layers can share the result, where each would
 * otherwise make its own. */
typedef struct sparsesmith_bucket_groups_args {
  uint64_t struct_size;
  int32_t device;
  int32_t index_type;
  void* stream;
  void* workspace;
  int64_t workspace_bytes;
  int64_t rows;
  int64_t bucket_count;
  const void* buckets; /* [rows] */
  int32_t* groups;     /* [rows + bucket_count + 2] */
} sparsesmith_bucket_groups_args;

SPARSESMITH_API sparsesmith_status
sparsesmith_bucket_groups_prepare(sparsesmith_runtime* runtime, const sparsesmith_bucket_groups_args* args,
                                  int32_t direction, int32_t indices_are_ready, sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status
sparsesmith_bucket_groups_forward(sparsesmith_runtime* runtime, const sparsesmith_bucket_groups_args* args);

/* out[r] = act(weight[buckets[r]] * input[r] + bias[buckets[r]]). A bucket outside the layer is a bad index.
 */
typedef struct sparsesmith_bucketed_linear_args {
  SPARSESMITH_CALL_FIELDS; /* Both passes are deterministic. Backward reads the inputs again, so only an
                              activation saves anything. */
  int64_t rows;
  int64_t in_features;
  int64_t out_features;
  int64_t bucket_count;
  const void* input; /* [rows, in_features] */
  int64_t input_stride;
  const void* buckets; /* [rows] */
  const void* weight;  /* [bucket_count, out_features, in_features] */

  const void* bias; /* [bucket_count, out_features], or NULL. */
  void* out;        /* [rows, out_features] */
  int64_t out_stride;

  const void* grad_out; /* [rows, out_features] */
  int64_t grad_out_stride;
  void* grad_input; /* [rows, in_features], or NULL. */
  int64_t grad_input_stride;
  void* grad_weight; /* As `weight`, or NULL. */
  void* grad_bias;   /* As `bias`, or NULL. It needs `grad_weight`. */

  int32_t activation;
  float max_activation;  /* The upper bound of the clipped activations; 0 means 1. */
  const int32_t* groups; /* NULL, or what bucket-groups has made of the same buckets and count. */
} sparsesmith_bucketed_linear_args;

SPARSESMITH_API sparsesmith_status
sparsesmith_bucketed_linear_saved_bytes(const sparsesmith_bucketed_linear_args* args, int64_t* bytes);
SPARSESMITH_API sparsesmith_status sparsesmith_bucketed_linear_prepare(
    sparsesmith_runtime* runtime, const sparsesmith_bucketed_linear_args* args, int32_t direction,
    int32_t indices_are_ready, sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_bucketed_linear_forward(
    sparsesmith_runtime* runtime, const sparsesmith_bucketed_linear_args* args);
SPARSESMITH_API sparsesmith_status sparsesmith_bucketed_linear_backward(
    sparsesmith_runtime* runtime, const sparsesmith_bucketed_linear_args* args);

#ifdef __cplusplus
}
#endif

#endif
