/* One step of an optimizer over all of a model's float32 tensors. docs/operations.md gives the rules, and
 * sparsesmith.h the conventions. Every scalar is read on the device, so a launch never waits, and a captured
 * graph follows a new learning rate. */
#ifndef SPARSESMITH_UPDATE_H
#define SPARSESMITH_UPDATE_H

#include "sparsesmith/sparsesmith.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { SPARSESMITH_ADAMW = 0, SPARSESMITH_SGD = 1, SPARSESMITH_RANGER = 2 };

/* The settings that a group of tensors shares. It lies in device memory, so the library cannot check it. */
typedef struct sparsesmith_update_group {
  double lr;
  double beta1; /* For SGD, the momentum. */
  double beta2;
  double eps;
  double weight_decay;
  double pnm_momentum;            /* Only Ranger has it. */
  double without_bias_correction; /* 0 or 1. */
  double lookahead_alpha;
  double lookahead_period; /* A step merges if this divides its number, from 1, plus the phase. */
  double lookahead_phase;
  double low; /* The weights are clamped to these bounds, if `low` is below `high`. */
  double high;
} sparsesmith_update_group;

/* One tensor's scalar state. It lies in device memory, starts as zeros, and belongs in a checkpoint. */
typedef struct sparsesmith_update_progress {
  int64_t step;           /* The steps so far. */
  float variance_sum;     /* Stable decay keeps this sum of `variance`. Set it if you start that later. */
  float gradient_squares; /* The last measured sum of the squared gradients, before clipping. */
} sparsesmith_update_progress;

/* Sums over all the tensors, which a step with clipping or stable decay writes to device memory. */
typedef struct sparsesmith_update_totals {
  float norm; /* Of the gradients, before clipping. The other fields are the library's own. */
  float gradient_squares;
  float kept_variance;
  float added_variance;
  float elements;
} sparsesmith_update_totals;

/* Each array has `count` elements. No two arrays of one step may overlap. */
typedef struct sparsesmith_update_tensor {
  int64_t count;
  int64_t group;
  float* weight;
  float* gradient;     /* A step that clips scales it in place. */
  float* moment;       /* It starts as zeros. SGD without momentum takes NULL. */
  float* other_moment; /* Only Ranger has it. It starts as zeros. */
  float* variance;     /* SGD has none. It starts as zeros. */
  float* slow_weight;  /* Only lookahead has it. It starts as a copy of `weight`. */
  sparsesmith_update_progress* progress;
  /* NULL, or a byte for each row of `row_elements`, as the composed transformer leaves them. A row whose byte
   * is 0 must have only zeros in its gradient. It need not be read, and its zeros stay, even if the norm is a
   * NaN. */
  const uint8_t* touched_rows;
  int64_t row_elements;
} sparsesmith_update_tensor;

typedef struct sparsesmith_update_args {
  SPARSESMITH_CALL_FIELDS; /* `dtype` must be SPARSESMITH_FLOAT32. The update is always deterministic. */
  int32_t rule;
  int32_t stable_decay;
  int64_t lookahead;
  const sparsesmith_update_tensor* tensors; /* In host memory. It is read before the call returns. */
  int64_t tensor_count;
  const sparsesmith_update_group* groups;
  int64_t group_count;
  const double* max_grad_norm;       /* In device memory, or NULL for no clipping. */
  sparsesmith_update_totals* totals; /* It may be NULL without clipping and stable decay. */
  /* NULL, or a pointer for each tensor: NULL, or the history of a table whose rows are deferred. Such a
   * tensor needs `row_elements`. The array lies in host memory. */
  void* const* histories;
  /* NULL, or sums of squared gradients in device memory, such as the composed transformer's
   * `gradient_squares`. `known_places` lies in host memory, and has each tensor's position among them, or -1.
   * The step does not measure a gradient whose sum is given and is not negative, and it then sets that sum to
   * -1. So must whoever else changes the gradient. */
  float* known_squares;
  const int32_t* known_places;
  /* If it is not 0, the tables with a history, which all need `touched_rows`, leave even the rows that have a
   * gradient to their next catch-up. That must come before their next step, and before anything reads or
   * changes their gradients or flags. */
  int64_t postpones;
} sparsesmith_update_args;

/* The update has only a forward pass, which saves nothing. */
SPARSESMITH_API sparsesmith_status sparsesmith_update_prepare(sparsesmith_runtime* runtime,
                                                              const sparsesmith_update_args* args,
                                                              int32_t direction, int32_t indices_are_ready,
                                                              sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_update_forward(sparsesmith_runtime* runtime,
                                                              const sparsesmith_update_args* args);

/* Deferred rows. A step updates only those rows of a table with a history that have a gradient, and a few
 * more. The others fall behind, in the weights and in all the state, until a catch-up or a later step replays
 * what they have missed. The result has the same bits as if every step had updated every row.
 *
 * A history lies in device memory, is aligned to 16 bytes, and starts as zeros. While any row is behind, the
 * rule and the arrays must stay the same, and every step must pass the history. Catch all rows up before you
 * read or change an array, or save a checkpoint; the history then holds nothing that a checkpoint needs. */
SPARSESMITH_API sparsesmith_status sparsesmith_history_bytes(int64_t rows, int64_t* bytes);

/* A history starts with these two counts, which wrap round. A row counts as visited each time that it is read
 * and written, so deferring pays while the visits of a step are well below the table's rows. */
typedef struct sparsesmith_history_counts {
  uint32_t steps;
  uint32_t visits;
} sparsesmith_history_counts;

/* Brings up to date the rows that a batch is about to read. The tables are laid end to end, as in the
 * composed transformer, and have the same `row_elements`. */
typedef struct sparsesmith_catch_up_args {
  SPARSESMITH_CALL_FIELDS; /* `dtype` must be SPARSESMITH_FLOAT32. */
  int32_t rule;
  int32_t all_rows; /* If it is not 0, the indices are ignored and every row is caught up. */
  int64_t lookahead;
  /* These two arrays lie in host memory. Of a table with a NULL history, only the size is read. After a
   * postponed step, the others need that step's `gradient` and `touched_rows`. */
  const sparsesmith_update_tensor* tables;
  void* const* histories;
  int64_t table_count; /* From 1 to 4. */
  int64_t positions;
  int64_t max_active;
  const void* white_indices; /* [positions, max_active]. A negative index ends its row. */
  const void* black_indices; /* The same, or NULL for a layer with one view. */
  int64_t indices_stride;
} sparsesmith_catch_up_args;

SPARSESMITH_API sparsesmith_status sparsesmith_catch_up_prepare(sparsesmith_runtime* runtime,
                                                                const sparsesmith_catch_up_args* args,
                                                                int32_t direction, int32_t indices_are_ready,
                                                                sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_catch_up_forward(sparsesmith_runtime* runtime,
                                                                const sparsesmith_catch_up_args* args);

#ifdef __cplusplus
}
#endif

#endif
