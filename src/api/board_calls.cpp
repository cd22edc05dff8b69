// The adapter of board-features.
#include "api/call_builder.hpp"
#include "kernels/nnue/board_features/problem.hpp"
#include "sparsesmith/chess.h"

namespace sparsesmith {

auto make_call(const sparsesmith_board_features_args& a, Direction direction, Purpose purpose) {
  CallBuilder<BoardProblem, BoardArgs> builder(a, board_features_operation(), direction, purpose);
  builder.problem.piece_tables = a.piece_table_count;
  builder.problem.attacks = a.attack_table != nullptr;
  builder.problem.pairs = a.pair_table != nullptr;
  builder.validate(a.batch);
  BoardArgs& args = builder.args;
  const bool has_rows = builder.has_rows();
  const std::int64_t slots = builder.problem.slots();
  builder.add_array(args.boards, "boards", a.boards, alignof(chess::Board), has_rows);
  builder.add_array(args.piece_tables, "piece_tables", a.piece_tables, sizeof(int), a.piece_table_count > 0);
  builder.add_array(args.attack_table, "attack_table", a.attack_table, sizeof(int), false);
  builder.add_array(args.pair_table, "pair_table", a.pair_table, sizeof(int), false);
  builder.add_rows(args.white, "white_indices", a.white_indices, sizeof(int), slots, a.indices_stride,
                   has_rows);
  builder.add_rows(args.black, "black_indices", a.black_indices, sizeof(int), slots, a.indices_stride,
                   has_rows);
  return builder.finish();
}

}  // namespace sparsesmith

SPARSESMITH_DEFINE_FORWARD(board_features)
