/* The embedding operations of the C interface. The conventions, and the fields that are not explained here,
 * are those of sparsesmith.h. docs/embeddings.md says exactly what each computes. */
#ifndef SPARSESMITH_EMBEDDING_H
#define SPARSESMITH_EMBEDDING_H

#include "sparsesmith/sparsesmith.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { SPARSESMITH_NO_POOLING = 0, SPARSESMITH_SUM = 1, SPARSESMITH_MEAN = 2 };
enum { SPARSESMITH_DENSE_GRADIENT = 0, SPARSESMITH_SPARSE_GRADIENT = 1, SPARSESMITH_NO_GRADIENT = 2 };

/* With no pooling, `embedding`: out[r] = weight[indices[r]], or zeros for a negative index. With one,
 * `embedding-bag`. Give both passes the same `gradient` and `weights_gradient`: one tune covers the two. */
typedef struct sparsesmith_embedding_args {
  SPARSESMITH_CALL_FIELDS; /* `accumulate` and `deterministic` must be 0, and nothing is saved. */
  int64_t rows;            /* Of the output: indices, or bags. */
  int64_t
      entries; /* The indices in all bags. Without offsets, a multiple of `rows`. Unused with no pooling. */
  int64_t inputs;
  int64_t width;
  int32_t pooling;
  int32_t gradient;            /* The table's. */
  int32_t weights_gradient;    /* Whether backward fills grad_per_sample_weights. */
  int32_t include_last_offset; /* Whether `offsets` has one more element, where the last bag ends. */
  int64_t has_padding_idx;
  int64_t padding_idx; /* This row gets no gradient, and is left out of bags. */
  const void* indices; /* [entries] */
  const void* offsets; /* [rows] of the index type, where each bag starts; NULL for bags of one length. */
  const float* per_sample_weights; /* [entries], or NULL. Only for sums. */

  const void* weight; /* [inputs, width]. Backward reads it only for weights_gradient. */
  int64_t weight_stride;
  void* out; /* [rows, width] */
  int64_t out_stride;

  const void* grad_out;
  int64_t grad_out_stride;
  void* grad_weight; /* [inputs, width]; if sparse, with room for min(entries, inputs) rows. */
  int64_t grad_weight_stride;
  int64_t* grad_rows;             /* If sparse: the table row of each of those, in rising order, */
  int64_t* grad_row_count;        /* and, on the device too, how many there are. */
  float* grad_per_sample_weights; /* [entries] */

  int64_t negative_is_bad; /* Whether a negative index is reported with no pooling too. */
} sparsesmith_embedding_args;

SPARSESMITH_API sparsesmith_status sparsesmith_embedding_saved_bytes(const sparsesmith_embedding_args* args,
                                                                     int64_t* bytes);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_prepare(sparsesmith_runtime* runtime,
                                                                 const sparsesmith_embedding_args* args,
                                                                 int32_t direction, int32_t indices_are_ready,
                                                                 sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_forward(sparsesmith_runtime* runtime,
                                                                 const sparsesmith_embedding_args* args);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_backward(sparsesmith_runtime* runtime,
                                                                  const sparsesmith_embedding_args* args);

/* out[r] = dense_weight * weight[indices[r]] + dense_bias. It needs cuBLAS on a GPU.
 *
 * Where the tuner has chosen to project only the distinct rows, a pass waits once for its stream to learn
 * their number. Under graph capture another route runs. */
typedef struct sparsesmith_embedding_linear_args {
  SPARSESMITH_CALL_FIELDS; /* `accumulate` and `deterministic` must be 0, and nothing is saved. */
  int64_t rows;
  int64_t inputs;
  int64_t width;
  int64_t outputs;
  int32_t gradient;
  int32_t allow_tf32;  /* Lets float32 products round their inputs to TF32. */
  const void* indices; /* [rows] */
  /* In host memory, or NULL. Forward leaves there what it learnt, or -1, and backward for the same indices
   * then need not wait. */
  int64_t* distinct_rows;

  const void* weight; /* [inputs, width]. Both passes read this and the next. */
  int64_t weight_stride;
  const void* dense_weight; /* [outputs, width] */
  int64_t dense_weight_stride;
  const void* dense_bias; /* [outputs], or NULL. */
  void* out;              /* [rows, outputs] */
  int64_t out_stride;

  const void* grad_out;
  int64_t grad_out_stride;
  void* grad_weight;
  int64_t grad_weight_stride;
  int64_t* grad_rows;
  int64_t* grad_row_count;
  void* grad_dense_weight; /* [outputs, width], contiguous. */
  void* grad_dense_bias;   /* [outputs], or NULL. */
} sparsesmith_embedding_linear_args;

SPARSESMITH_API sparsesmith_status
sparsesmith_embedding_linear_saved_bytes(const sparsesmith_embedding_linear_args* args, int64_t* bytes);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_linear_prepare(
    sparsesmith_runtime* runtime, const sparsesmith_embedding_linear_args* args, int32_t direction,
    int32_t indices_are_ready, sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_linear_forward(
    sparsesmith_runtime* runtime, const sparsesmith_embedding_linear_args* args);
SPARSESMITH_API sparsesmith_status sparsesmith_embedding_linear_backward(
    sparsesmith_runtime* runtime, const sparsesmith_embedding_linear_args* args);

/* A copy of a table whose weights do not change, for serving. It owns its memory, and must be destroyed
 * before its runtime. Every function but the lookup waits for the device. */
typedef struct sparsesmith_served_table sparsesmith_served_table;

enum {
  SPARSESMITH_TUNED_LAYOUT = 0,
  SPARSESMITH_ROW_MAJOR = 1,
  SPARSESMITH_PADDED = 2,
  SPARSESMITH_COLUMN_SLICED = 3,
  SPARSESMITH_COLUMN_MAJOR = 4
};
enum { SPARSESMITH_TUNED_ORDER = 0, SPARSESMITH_AS_GIVEN = 1, SPARSESMITH_BY_FREQUENCY = 2 };

/* `sample` is a typical lookup, without an output. Its `weight` is copied into the layout and row order that
 * won for such lookups; if none has, the default serves and a miss is noted. */
SPARSESMITH_API sparsesmith_status sparsesmith_prepared_table_create(sparsesmith_runtime* runtime,
                                                                     const sparsesmith_embedding_args* sample,
                                                                     int32_t layout, int32_t row_order,
                                                                     sparsesmith_served_table** table);

/* Here the sample's `weight` is in host memory, and its indices are on the device. The
 * rows that they name most go to the device, within `budget_bytes`, of which each table row takes 4. The
 * others go to pinned host memory. */
SPARSESMITH_API sparsesmith_status sparsesmith_tiered_table_create(sparsesmith_runtime* runtime,
                                                                   const sparsesmith_embedding_args* sample,
                                                                   int64_t budget_bytes,
                                                                   sparsesmith_served_table** table);

/* The same from a file whose rows lie end to end from `offset` on; the sample needs no `weight`. Rows that
 * fit neither budget stay in the file, and are read for each batch that names them. A lookup then waits for
 * its stream, cannot be captured in a graph, and fails once the file has changed. For no limit on host
 * memory, pass INT64_MAX. */
SPARSESMITH_API sparsesmith_status sparsesmith_file_table_create(
    sparsesmith_runtime* runtime, const sparsesmith_embedding_args* sample, const char* path, int64_t offset,
    int64_t budget_bytes, int64_t host_budget_bytes, sparsesmith_served_table** table);

SPARSESMITH_API void sparsesmith_served_table_destroy(sparsesmith_served_table* table);

/* As sparsesmith_embedding_forward, with any options; it needs no `weight` and no workspace. */
SPARSESMITH_API sparsesmith_status sparsesmith_served_table_lookup(sparsesmith_served_table* table,
                                                                   const sparsesmith_embedding_args* args);

/* Starts to read, on another thread, the rows that a later lookup of the same indices needs from a file. The
 * indices may be on the table's device or on SPARSESMITH_CPU, and are no longer used once it returns. */
SPARSESMITH_API sparsesmith_status sparsesmith_served_table_prefetch(sparsesmith_served_table* table,
                                                                     const sparsesmith_embedding_args* args);

/* The kernels for lookups like its sample. */
SPARSESMITH_API sparsesmith_status sparsesmith_served_table_choice(const sparsesmith_served_table* table,
                                                                   sparsesmith_choice* choice);

typedef struct sparsesmith_table_statistics {
  uint64_t struct_size;
  int64_t device_rows;
  int64_t device_bytes;
  int64_t host_bytes; /* Pinned. */
  int64_t lookups;    /* Of a tiered table, since it was ranked or these were reset, */
  int64_t hits;       /* and those of them that the device served. */
  int64_t host_rows;
  int64_t host_hits;  /* The lookups that host memory served. The file served the rest. */
  int64_t disk_reads; /* The rows read from the file for them, each once for a batch. */
} sparsesmith_table_statistics;

SPARSESMITH_API sparsesmith_status sparsesmith_served_table_statistics(
    sparsesmith_served_table* table, int32_t reset, sparsesmith_table_statistics* statistics);

/* Moves a tiered table's rows so that those that `sample` names most are on the device. With NULL it goes by
 * the table's own recent lookups. No graph that reads the table may be replayed meanwhile; afterwards they
 * all still work. */
SPARSESMITH_API sparsesmith_status sparsesmith_served_table_rerank(sparsesmith_served_table* table,
                                                                   const sparsesmith_embedding_args* sample);

#ifdef __cplusplus
}
#endif

#endif
