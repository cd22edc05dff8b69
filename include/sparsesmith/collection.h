/* Collections of embedding tables in the C interface. The conventions, and the fields that are not explained
 * here, are those of sparsesmith.h. docs/collections.md says exactly what each optimizer does. */
#ifndef SPARSESMITH_COLLECTION_H
#define SPARSESMITH_COLLECTION_H

#include "sparsesmith/embedding.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What backward does with each touched row's summed gradient. */
enum {
  SPARSESMITH_ROWS_GRADIENT = 0, /* It goes to grad_weight, and the tables stay as they are. */
  SPARSESMITH_ROWS_SGD = 1,
  SPARSESMITH_ROWS_ADAGRAD = 2,
  SPARSESMITH_ROWS_ROWWISE_ADAGRAD = 3,
  SPARSESMITH_ROWS_ADAM = 4,
  SPARSESMITH_ROWS_FROZEN = 5 /* The tables get neither a gradient nor an update. */
};

enum { SPARSESMITH_DIRECTORY_BYTES_PER_FEATURE = 64 };

/* The matrices are contiguous, on the launch's device, and do not overlap. State starts as zeros. */
typedef struct sparsesmith_collection_table {
  int64_t rows;
  int64_t width;
  int64_t features;  /* The neighbouring runs of bags that name this table; 0 means 1. */
  int64_t is_frozen; /* Such a table gets no gradient and no update, and needs no state. */
  void* weight;      /* [rows, width] */
  float* moment;     /* [rows, width], for Adam. */
  float* variance;   /* [rows, width] for Adam and Adagrad, or [rows] for row-wise Adagrad. */
} sparsesmith_collection_table;

/* This lies on the device and is read by each backward pass, so a captured graph sees changes. */
typedef struct sparsesmith_row_settings {
  double lr;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
} sparsesmith_row_settings;

/* Writes what the kernels need to know of the tables to host memory, which must have room for
 * SPARSESMITH_DIRECTORY_BYTES_PER_FEATURE for each feature. Copy that to the device, at a multiple of 16, and
 * do both again whenever a table's fields change. */
SPARSESMITH_API sparsesmith_status sparsesmith_collection_directory(
    const sparsesmith_collection_table* tables, int64_t table_count, void* directory, int64_t bytes);

/* Give both passes the same `optimizer` and `weights_gradient`: one tune covers the two. */
typedef struct sparsesmith_embedding_collection_args {
  SPARSESMITH_CALL_FIELDS; /* `accumulate` must be 0. Both passes are deterministic, and nothing is saved. */
  const sparsesmith_collection_table* tables; /* On the host. */
  int64_t table_count;
  const void* directory; /* On the device, made from exactly those tables. */
  int64_t samples;       /* The bags of each feature. */
  int64_t entries;
  int32_t pooling;
  int32_t optimizer;
  int32_t weights_gradient;
  int32_t float_output;            /* Whether `out` and `grad_out` are float32 for 16-bit tables too. */
  const void* indices;             /* [entries], feature after feature. */
  const void* offsets;             /* [features * samples + 1] */
  const float* per_sample_weights; /* [entries], or NULL. Only with pooling. */

  void* out; /* [samples, the sum of the features' widths]; with no pooling, [entries, width]. */
  int64_t out_stride;

  const void* grad_out;
  int64_t grad_out_stride;
  float* grad_per_sample_weights; /* [entries] */
  void* grad_weight; /* For SPARSESMITH_ROWS_GRADIENT: that of each table that is not frozen, with no gaps. */
  /* The optimizers need these three, on the device. */
  const sparsesmith_row_settings* settings;
  int64_t* step;       /* It starts at 0, and each backward pass adds 1. */
  const int64_t* seed; /* With the step, it decides how 16-bit weights round. */
  /* These two are on the device, and either may be NULL. */
  const void* const*
      grad_out_rows;            /* Each row's address, for a gradient that lies in several buffers. All are
                                   aligned as `grad_out` and its stride are, which only stand for them. */
  const float* gradient_scales; /* [features]: factors of the tables' gradients, but not of the weights'. */
  /* If this is not NULL, a forward pass that has an output also copies the indices and then the offsets here,
   * for a caller whose backward pass comes after it has reused those. */
  void* batch_copy;
} sparsesmith_embedding_collection_args;

SPARSESMITH_API sparsesmith_status sparsesmith_embedding_collection_saved_bytes(
    const sparsesmith_embedding_collection_args* args, int64_t* bytes);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_collection_prepare(
    sparsesmith_runtime* runtime, const sparsesmith_embedding_collection_args* args, int32_t direction,
    int32_t indices_are_ready, sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_collection_forward(
    sparsesmith_runtime* runtime, const sparsesmith_embedding_collection_args* args);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_collection_backward(
    sparsesmith_runtime* runtime, const sparsesmith_embedding_collection_args* args);

#ifdef __cplusplus
}
#endif

#endif
