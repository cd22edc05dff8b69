/* The dense layers of the C interface. The conventions, and the fields that are not explained here, are those
 * of sparsesmith.h. */
#ifndef SPARSESMITH_DENSE_H
#define SPARSESMITH_DENSE_H

#include "sparsesmith/sparsesmith.h"

#ifdef __cplusplus
extern "C" {
#endif

/* out[r] = weight[buckets[r]] * input[r] + bias[buckets[r]]. A bucket outside the layer is a bad index. */
typedef struct sparsesmith_bucketed_linear_args {
  SPARSESMITH_CALL_FIELDS; /* Both passes are deterministic. Backward reads the inputs again, so nothing is
                              saved. */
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
