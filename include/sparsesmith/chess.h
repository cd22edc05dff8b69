/* Chess positions in the C interface: the reader of data files, and the operation that turns its boards into
 * feature indices. docs/chess-data.md is their manual. The conventions are those of sparsesmith.h. */
#ifndef SPARSESMITH_CHESS_H
#define SPARSESMITH_CHESS_H

#include "sparsesmith/sparsesmith.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A board is four 64-bit sets of squares, with a1 as bit 0 and h1 as bit 7. On each square, the first three
 * spell the piece's type plus one, lowest bit first: 1 is a pawn and 6 a king. The fourth has Black's pieces.
 */
enum { SPARSESMITH_BOARD_BYTES = 32 };
enum { SPARSESMITH_COUNT_KNOTS = 5, SPARSESMITH_PLY_KNOTS = 4 };

/* nnue-pytorch's filters, by its names. Start from sparsesmith_default_filters, and not from zeros. */
typedef struct sparsesmith_filters {
  uint64_t struct_size;
  int32_t filtered;
  int32_t wld_filtered;
  int32_t random_fen_skipping;
  int32_t early_fen_skipping;
  int32_t soft_early_fen_skipping;
  int32_t simple_eval_skipping;
  double pc_y[SPARSESMITH_COUNT_KNOTS];
  double ply_x[SPARSESMITH_PLY_KNOTS];
  double ply_y[SPARSESMITH_PLY_KNOTS];
} sparsesmith_filters;

/* Fills in the trainer's defaults. `struct_size` must be set. */
SPARSESMITH_API sparsesmith_status sparsesmith_default_filters(sparsesmith_filters* filters);

/* A replay makes the draws of one of the trainer's threads, so that the kept positions can be compared with
 * its own. The trainer's builds differ in what they do at a skipping chance of exactly 1. */
enum {
  SPARSESMITH_NO_REPLAY = 0,
  SPARSESMITH_REPLAY_SKIPPING_ALL = 1,
  SPARSESMITH_REPLAY_SKIPPING_HALF = 2,
  SPARSESMITH_REPLAY_SKIPPING_NONE = 3
};

typedef struct sparsesmith_reader_options {
  uint64_t struct_size;
  const char* const* paths;
  int64_t path_count;
  const sparsesmith_filters* filters; /* NULL keeps every position. */
  uint64_t seed;
  int32_t shuffle;
  int32_t cycle; /* The files start again at their end, for ever. */
  int32_t rank;
  int32_t ranks;       /* 0 means 1. */
  int32_t threads;     /* 0 takes this rank's share of the cores. */
  int32_t local_ranks; /* The ranks that share this machine's cores; 0 means 1. */
  int32_t
      portable; /* Decodes without pdep and AVX-512, even where they are quick. The positions are the same. */
  int32_t replay;
} sparsesmith_reader_options;

/* Room for a batch in host memory, which may be pinned. Each array has `capacity` items, or is NULL if it is
 * not wanted. Scores and results are for the side to move. */
typedef struct sparsesmith_positions {
  uint64_t struct_size;
  int64_t capacity;
  void* boards;
  uint8_t* white_to_move;
  int32_t* score;
  int32_t* result; /* 1 is a win, 0 a draw and -1 a loss. */
  int32_t* ply;
  int32_t* piece_count;
} sparsesmith_positions;

/* One thread at a time may use a reader. A forked child goes on from where its parent stood. */
typedef struct sparsesmith_reader sparsesmith_reader;

SPARSESMITH_API sparsesmith_status sparsesmith_reader_create(const sparsesmith_reader_options* options,
                                                             sparsesmith_reader** reader);
SPARSESMITH_API void sparsesmith_reader_destroy(sparsesmith_reader* reader);

/* Fills `positions` and sets `count`, which is less than the capacity only at the end of the data. If they
 * are not ready within `timeout_ms`, it takes none and sets `count` to -1. A negative timeout never ends. */
SPARSESMITH_API sparsesmith_status sparsesmith_reader_read(sparsesmith_reader* reader,
                                                           const sparsesmith_positions* positions,
                                                           int32_t timeout_ms, int64_t* count);

/* Gives the bytes from which a reader with the same files and options goes on with the next position. They
 * are valid until the next call on this reader. The number of threads may differ. */
SPARSESMITH_API sparsesmith_status sparsesmith_reader_save(sparsesmith_reader* reader, const void** state,
                                                           int64_t* bytes);
SPARSESMITH_API sparsesmith_status sparsesmith_reader_load(sparsesmith_reader* reader, const void* state,
                                                           int64_t bytes);

/* Each view's row lists a board's features and then -1. It has 32 slots for each piece-square table, and 128
 * for each other table. A piece is twice its type plus its colour, and a negative entry is no feature. */
typedef struct sparsesmith_board_features_args {
  uint64_t struct_size;
  int32_t device;
  void* stream;
  void* workspace;
  int64_t workspace_bytes;
  int64_t batch;
  const void* boards; /* [batch], aligned to 8 bytes. */
  int64_t piece_table_count;
  const int32_t* piece_tables; /* [count, 2 views, 64 own king, 12, 64] */
  const int32_t* attack_table; /* [2 views, 2 own king's halves, 12 attacker, 64, 12 target, 64], or NULL. */
  const int32_t* pair_table;   /* [2 views, 2 own king's halves, 2 colours, 64 lower, 2, 64], or NULL. */
  int32_t* white_indices;      /* [batch, slots] */
  int32_t* black_indices;
  int64_t indices_stride;
} sparsesmith_board_features_args;

SPARSESMITH_API sparsesmith_status
sparsesmith_board_features_prepare(sparsesmith_runtime* runtime, const sparsesmith_board_features_args* args,
                                   int32_t direction, int32_t indices_are_ready, sparsesmith_choice* choice);
SPARSESMITH_API sparsesmith_status
sparsesmith_board_features_forward(sparsesmith_runtime* runtime, const sparsesmith_board_features_args* args);

#ifdef __cplusplus
}
#endif

#endif
