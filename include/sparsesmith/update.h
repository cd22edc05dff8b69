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
} sparsesmith_update_args;

/* The update has only a forward pass, which saves nothing. */
SPARSESMITH_API sparsesmith_status sparsesmith_update_prepare(sparsesmith_runtime* runtime,
                                                              const sparsesmith_update_args* args,
                                                              int32_t direction, int32_t indices_are_ready,
                                                              sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_update_forward(sparsesmith_runtime* runtime,
                                                              const sparsesmith_update_args* args);

#ifdef __cplusplus
}
#endif

#endif
