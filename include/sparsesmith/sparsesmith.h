/* The C interface of sparsesmith. docs/c-interface.md is its manual, and docs/operations.md says exactly
 * what each operation computes.
 *
 * Start every struct as zeros and set `struct_size` to its sizeof: zero is each field's default, and later
 * releases only add fields at the end. Sizes and strides count elements unless their name says bytes. A
 * stride of 0 means contiguous rows. All functions are safe to call from any thread. */
#ifndef SPARSESMITH_SPARSESMITH_H
#define SPARSESMITH_SPARSESMITH_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPARSESMITH_API __attribute__((visibility("default")))

typedef enum sparsesmith_status {
  SPARSESMITH_OK = 0,
  SPARSESMITH_INVALID_ARGUMENT = 1,
  SPARSESMITH_WORKSPACE_TOO_SMALL = 2,
  SPARSESMITH_BAD_INDEX = 3,   /* On a GPU this concerns this thread's earlier launch; nothing new ran. */
  SPARSESMITH_UNAVAILABLE = 4, /* No driver, GPU or NVRTC. */
  SPARSESMITH_OUT_OF_MEMORY = 5,
  SPARSESMITH_FAILED = 6,
  SPARSESMITH_NOT_FINITE = 7 /* A collection's gradient was inf or NaN. It comes as a bad index does. */
} sparsesmith_status;

enum { SPARSESMITH_CPU = -1 }; /* A device; GPUs count from 0, as in CUDA. */
enum { SPARSESMITH_FORWARD = 0, SPARSESMITH_BACKWARD = 1 };
enum { SPARSESMITH_FLOAT32 = 0, SPARSESMITH_FLOAT16 = 1, SPARSESMITH_BFLOAT16 = 2 };
enum { SPARSESMITH_INT32 = 0, SPARSESMITH_INT64 = 1 };
enum {
  SPARSESMITH_NO_ACTIVATION = 0,
  SPARSESMITH_RELU = 1,
  SPARSESMITH_CLIPPED_RELU = 2,
  SPARSESMITH_SQUARED_CLIPPED_RELU = 3
};
enum {
  SPARSESMITH_MODE_FROM_ENVIRONMENT = 0,
  SPARSESMITH_MODE_CACHED = 1,
  SPARSESMITH_MODE_TUNE = 2,
  SPARSESMITH_MODE_FROZEN = 3,
  SPARSESMITH_MODE_OFF = 4
};
enum {
  SPARSESMITH_ROUTE_WINNER = 0,
  SPARSESMITH_ROUTE_NEAREST_BATCH = 1,
  SPARSESMITH_ROUTE_OLDER_SOURCE = 2,
  SPARSESMITH_ROUTE_DEFAULT = 3
};

SPARSESMITH_API const char* sparsesmith_version(void);

/* The message of this thread's last failure, valid until its next. */
SPARSESMITH_API const char* sparsesmith_last_error(void);

/* Owns the prepared kernels. Destroy it only once its launches have finished and its graphs are gone. */
typedef struct sparsesmith_runtime sparsesmith_runtime;

typedef struct sparsesmith_runtime_options {
  uint64_t struct_size;
  const char* db_path;       /* As SPARSESMITH_DB, which NULL stands for. */
  const char* nvrtc_folders; /* Searched first, unless SPARSESMITH_NVRTC is set. Separated by colons. */
  int32_t mode;
} sparsesmith_runtime_options;

/* `options` may be NULL. Opens neither the cache nor a device. */
SPARSESMITH_API sparsesmith_status sparsesmith_runtime_create(const sparsesmith_runtime_options* options,
                                                              sparsesmith_runtime** runtime);
SPARSESMITH_API void sparsesmith_runtime_destroy(sparsesmith_runtime* runtime);

/* The mode in force, never SPARSESMITH_MODE_FROM_ENVIRONMENT. */
SPARSESMITH_API int32_t sparsesmith_runtime_mode(const sparsesmith_runtime* runtime);

/* 0 if SPARSESMITH_LOG turns warnings off, so that a binding can hold back its own too. */
SPARSESMITH_API int32_t sparsesmith_runtime_warns(const sparsesmith_runtime* runtime);

/* Makes launches look for their winners again, as after a tune. Workspace sizes may change. */
SPARSESMITH_API sparsesmith_status sparsesmith_runtime_reload(sparsesmith_runtime* runtime);

/* Takes up the winners that a tune has stored since, and stores what the misses have cost. Call it between
 * steps, every few seconds. If `changed` becomes 1, workspace sizes may have changed, and a captured graph
 * still runs the old kernels. In the modes frozen and off it does nothing. */
SPARSESMITH_API sparsesmith_status sparsesmith_runtime_refresh(sparsesmith_runtime* runtime,
                                                               int32_t* changed);

/* Lets no work on the CPU in this process use more than so many threads at once; 0 lifts the limit. */
SPARSESMITH_API void sparsesmith_limit_threads(int32_t threads);

/* SPARSESMITH_BAD_INDEX if a finished launch on `device` met one. It does not wait: synchronise first. It
 * leaves alone the launches of other running threads that have called this function themselves. */
SPARSESMITH_API sparsesmith_status sparsesmith_check(sparsesmith_runtime* runtime, int32_t device);

/* The same, for the calling thread's launches alone. */
SPARSESMITH_API sparsesmith_status sparsesmith_check_thread(sparsesmith_runtime* runtime, int32_t device);

/* What a launch will run, and why. The strings live as long as the runtime. */
typedef struct sparsesmith_choice {
  uint64_t struct_size;
  int64_t workspace_bytes;
  const char* config;
  const char* reason;
  const char* problem;  /* The key in the cache. */
  double tuned_time_us; /* 0 for a built-in default. */
  int32_t route;
} sparsesmith_choice;

/* Times one launch in `period` of each problem, without synchronising; 0 turns that off. SPARSESMITH_TIMING
 * sets the first value. */
SPARSESMITH_API sparsesmith_status sparsesmith_runtime_set_timing(sparsesmith_runtime* runtime,
                                                                  int32_t period);

/* What one pass of one problem has done. The strings live as long as the runtime. */
typedef struct sparsesmith_activity {
  uint64_t struct_size;
  const char* problem; /* NULL past the last. */
  const char* config;
  int32_t device;
  int32_t route;
  int64_t launches; /* Replays of a graph are neither counted nor timed. */
  int64_t samples;
  double time_us;              /* The median of the latest 64 samples; 0 before the first. */
  double tuned_time_us;        /* 0 for a built-in default. */
  double gigabytes_per_second; /* Of table rows, for rows as long as those tuned on; 0 for a default. */
} sparsesmith_activity;

/* `index` counts from 0, in the order in which the passes were prepared. The newest 4,096 are kept. */
SPARSESMITH_API sparsesmith_status sparsesmith_runtime_activity(sparsesmith_runtime* runtime, int64_t index,
                                                                sparsesmith_activity* activity);

/* Stores the timings in the cache, for `sparsesmith report`. Destroying the runtime does so too. */
SPARSESMITH_API sparsesmith_status sparsesmith_runtime_save_activity(sparsesmith_runtime* runtime);

/* Every operation's argument struct starts with these fields. */
#define SPARSESMITH_CALL_FIELDS                                                                             \
  uint64_t struct_size;                                                                                     \
  int32_t device;                                                                                           \
  int32_t dtype;         /* Of every array that is declared void, but for indices and buckets. */           \
  int32_t index_type;    /* Of the indices, offsets and buckets. */                                         \
  int32_t accumulate;    /* Backward adds to the gradients instead of overwriting them. */                  \
  int64_t deterministic; /* Equal inputs give equal bits, for as long as the winner stays. */               \
  void* stream;          /* A CUstream or cudaStream_t of the device's primary context. */                  \
  void* workspace;       /* Aligned to 16 bytes. Its content does not matter and is not kept. */            \
  int64_t workspace_bytes;                                                                                  \
  void* saved; /* Aligned to 16 bytes. Forward fills it for backward; NULL if there will be no backward. */ \
  int64_t saved_bytes

/* out[r] = act(bias + sum over k of values[r, k] * weight[indices[r, k]]). One struct serves both passes;
 * each ignores the other's pointers. */
typedef struct sparsesmith_sparse_linear_args {
  SPARSESMITH_CALL_FIELDS;
  int64_t rows;
  int64_t max_active;
  int64_t inputs;
  int64_t width;
  int32_t activation;
  float max_activation; /* The upper bound of the clipped activations; 0 means 1. */
  const void* indices;  /* [rows, max_active]. The first negative index ends its row. */
  const float* values;  /* [rows, max_active], or NULL for ones. */

  const void* weight; /* [inputs, width] */
  int64_t weight_stride;
  const void* bias; /* [width], or NULL. */
  void* out;        /* [rows, width] */
  int64_t out_stride;

  const void* grad_out; /* [rows, width] */
  int64_t grad_out_stride;
  void* grad_weight; /* [inputs, width] */
  int64_t grad_weight_stride;
  void* grad_bias;    /* [width], or NULL. */
  float* grad_values; /* Must be NULL: this gradient is not available. */
} sparsesmith_sparse_linear_args;

/* Depends only on the shape, the types and the activation. */
SPARSESMITH_API sparsesmith_status
sparsesmith_sparse_linear_saved_bytes(const sparsesmith_sparse_linear_args* args, int64_t* bytes);

/* As `indices_are_ready`, this makes the indices a miss's sample even if it has one. */
enum { SPARSESMITH_TUNE_ON_THESE = 2 };

/* Does a launch's slow first-time work, and tells its workspace size. Pass the pointers that the launch will
 * have: their alignment, and which are NULL, select the kernel. Nothing is read through them, except that
 * a nonzero `indices_are_ready` lets a miss keep a sample of the indices. While the output's gradient is
 * NULL, backward is prepared for aligned gradients of all that forward has, the bias included. */
SPARSESMITH_API sparsesmith_status
sparsesmith_sparse_linear_prepare(sparsesmith_runtime* runtime, const sparsesmith_sparse_linear_args* args,
                                  int32_t direction, int32_t indices_are_ready, sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status
sparsesmith_sparse_linear_forward(sparsesmith_runtime* runtime, const sparsesmith_sparse_linear_args* args);
SPARSESMITH_API sparsesmith_status
sparsesmith_sparse_linear_backward(sparsesmith_runtime* runtime, const sparsesmith_sparse_linear_args* args);

/* What a transformer does to each of its products x. With zeros, l0 is the products themselves.
 * l0 = scale * floor(x * steps + offset) / steps, and the gradient passes straight through the floor. */
typedef struct sparsesmith_output_rounding {
  float steps;  /* 0 for no rounding. */
  float offset; /* From 0, which rounds down, to 1. */
  float scale;  /* 0 means 1. */
  float reserved;
} sparsesmith_output_rounding;

/* A bucketed layer with one output, in float32, that takes a joined output without its reaching memory. `l0`
 * and `grad_l0` then have one column. A bucket outside the head is a bad index. */
typedef struct sparsesmith_head {
  int64_t bucket_count;   /* Up to 64. 0 for no head. */
  const int64_t* buckets; /* [positions]. It may be NULL with one bucket. */
  const float* weight;    /* [bucket_count, 2 * l1]. Backward reads it too. */
  const float* bias;      /* [bucket_count], or NULL. */
  float* grad_weight;
  float* grad_bias; /* Or NULL. */
} sparsesmith_head;

/* With `joined`, l0 is [positions, 2 * l1]: the activation of the sums of the side to move, and then of the
 * other side's. It takes neither `l0_rounding` nor `gradient_at_bounds`. Both passes must be given the same.
 */
typedef struct sparsesmith_joined_output {
  int32_t joined;
  int32_t activation;
  sparsesmith_head head;
} sparsesmith_joined_output;

/* Stockfish's fused layer. The fields that it shares with sparse-linear mean the same. */
typedef struct sparsesmith_double_transformer_args {
  SPARSESMITH_CALL_FIELDS;
  int64_t positions;
  int64_t max_active;
  int64_t inputs;
  int64_t l1;   /* Even. */
  int64_t psqt; /* The table has l1 + psqt columns. With 0, the arrays of PSQT may be NULL. */
  float max_activation;
  int32_t reserved;
  const float* us;             /* [positions] */
  const float* them;           /* [positions] */
  const void* white_indices;   /* [positions, max_active] */
  const void* black_indices;   /* [positions, max_active] */
  const int64_t* psqt_indices; /* [positions], each below psqt. */

  const void* weight; /* [inputs, l1 + psqt] */
  int64_t weight_stride;
  const void* bias; /* [l1 + psqt], or NULL. */
  void* l0;         /* [positions, l1] */
  int64_t l0_stride;
  void* white_psqt; /* [positions] */
  void* black_psqt; /* [positions] */

  const void* grad_l0;
  int64_t grad_l0_stride;
  const void* grad_white_psqt;
  const void* grad_black_psqt;
  void* grad_weight;
  int64_t grad_weight_stride;
  void* grad_bias; /* Or NULL. */

  sparsesmith_output_rounding l0_rounding; /* Both passes must be given the same. */
  /* With 1, the clamp also passes the gradient of a sum that equals a bound. Give both passes the same. */
  int64_t gradient_at_bounds;
  sparsesmith_joined_output output;
} sparsesmith_double_transformer_args;

SPARSESMITH_API sparsesmith_status
sparsesmith_double_transformer_saved_bytes(const sparsesmith_double_transformer_args* args, int64_t* bytes);
SPARSESMITH_API sparsesmith_status sparsesmith_double_transformer_prepare(
    sparsesmith_runtime* runtime, const sparsesmith_double_transformer_args* args, int32_t direction,
    int32_t indices_are_ready, sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_double_transformer_forward(
    sparsesmith_runtime* runtime, const sparsesmith_double_transformer_args* args);
SPARSESMITH_API sparsesmith_status sparsesmith_double_transformer_backward(
    sparsesmith_runtime* runtime, const sparsesmith_double_transformer_args* args);

enum { SPARSESMITH_MAX_TABLES = 4 };

/* One of the tables that a composed transformer joins. Its matrices are contiguous. */
typedef struct sparsesmith_table {
  int64_t rows;
  int64_t virtual_rows;        /* Row i has virtual row i modulo this added. 0 for none. */
  const float* weight;         /* [rows, l1 + psqt] */
  const float* virtual_weight; /* [virtual_rows, l1 + psqt] */
  float* grad_weight;
  float* grad_virtual_weight;
} sparsesmith_table;

/* The double transformer over the tables laid end to end, with virtual rows added and weights rounded. The
 * PSQT part of the bias counts as zero. `dtype` must be float32, and `accumulate` 0. */
typedef struct sparsesmith_composed_transformer_args {
  SPARSESMITH_CALL_FIELDS;
  int64_t positions;
  int64_t max_active;
  int64_t table_count;
  int64_t l1;
  int64_t psqt;
  float max_activation;
  float weight_scale; /* The first l1 columns round to multiples of 1 / this, ties to even. 0: no rounding. */
  float psqt_scale;   /* The same for the other columns, */
  float bias_scale;   /* and for the bias. */
  const float* us;
  const float* them;
  const void* white_indices;
  const void* black_indices;
  const int64_t* psqt_indices;

  const void* bias;
  void* l0;
  int64_t l0_stride;
  void* white_psqt;
  void* black_psqt;

  const void* grad_l0;
  int64_t grad_l0_stride;
  const void* grad_white_psqt;
  const void* grad_black_psqt;
  void* grad_bias;

  sparsesmith_table tables[SPARSESMITH_MAX_TABLES];
  sparsesmith_output_rounding l0_rounding;
  /* NULL, or a byte for each row of the joined tables, for a caller that keeps its gradients between steps.
   * Backward need not clear a row whose byte is 0, so start with ones. It leaves 1 for the batch's rows and 0
   * for the others. Forward does not use the bytes, but takes the same pointer. */
  uint8_t* touched_rows;
  int64_t gradient_at_bounds;
  sparsesmith_joined_output output;
  /* NULL, or a float for each table. Backward leaves there the sum of the squares of `grad_weight`, or -1 on
   * the CPU, without `touched_rows`, or if it is deterministic. The update takes these as `known_squares`. */
  float* gradient_squares;
  /* NULL, or these tables with their histories, as in update.h. Forward then catches up the batch's rows, in
   * the same pass as it reads them. It takes `touched_rows`, and ignores that struct's indices and workspace.
   */
  const struct sparsesmith_catch_up_args* catch_up;
} sparsesmith_composed_transformer_args;

SPARSESMITH_API sparsesmith_status sparsesmith_composed_transformer_saved_bytes(
    const sparsesmith_composed_transformer_args* args, int64_t* bytes);
SPARSESMITH_API sparsesmith_status sparsesmith_composed_transformer_prepare(
    sparsesmith_runtime* runtime, const sparsesmith_composed_transformer_args* args, int32_t direction,
    int32_t indices_are_ready, sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status sparsesmith_composed_transformer_forward(
    sparsesmith_runtime* runtime, const sparsesmith_composed_transformer_args* args);
SPARSESMITH_API sparsesmith_status sparsesmith_composed_transformer_backward(
    sparsesmith_runtime* runtime, const sparsesmith_composed_transformer_args* args);

#ifdef __cplusplus
}
#endif

#endif
