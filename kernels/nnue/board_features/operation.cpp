// Turns chess boards into both views' rows of feature indices, by looking each feature up in a table.
#include <cstring>

#include "core/error.hpp"
#include "kernels/nnue/board_features/problem.hpp"

namespace sparsesmith {
namespace {

using chess::Board, chess::Squares;

int any_of(Squares squares, Random& random) {
  for (auto skipped = random.below(static_cast<std::size_t>(chess::count(squares))); skipped > 0; --skipped)
    squares &= squares - 1;
  return chess::lowest(squares);
}

/// Random moves from the start, with a capture whenever there is one, leave about as many pieces as games do.
Board played_board(Random& random) {
  using namespace chess;
  Board board{};
  for (int file = 0; const int type : {rook, knight, bishop, queen, king, bishop, knight, rook}) {
    for (const int colour : {0, 1}) {
      board.put(file ^ 56 * colour, type, colour);
      board.put((8 + file) ^ 56 * colour, pawn, colour);
    }
    ++file;
  }
  for (std::size_t ply = 0, plies = random.below(160); ply < plies; ++ply) {
    const int mover = static_cast<int>(ply % 2), from = any_of(board.of_colour(mover), random);
    const int type = board.type_at(from);
    const Squares attacked = attacks(type, mover, from, board.occupied());
    const Squares captures = attacked & board.of_colour(1 - mover) & ~board.of_type(king);
    const Squares steps = (type == pawn ? only(from + 8 - 16 * mover) : attacked) & ~board.occupied();
    const Squares targets = (captures != 0 ? captures : steps) & ~(type == pawn ? back_ranks : 0);
    if (targets == 0) continue;
    const int to = any_of(targets, random);
    board.clear(only(from) | only(to));
    board.put(to, type, mover);
  }
  return board;
}

class BoardFeatures final : public OperationOf<BoardProblem> {
 public:
  BoardFeatures()
      : OperationOf({.name = "board-features",
                     .options = {Option::count("piece_tables", &BoardProblem::piece_tables, 0,
                                               chess::most_piece_tables)
                                     .by_default("1")
                                     .with_help("The number of board-features' piece-square tables"),
                                 Option::flag("attacks", &BoardProblem::attacks)
                                     .with_help("Whether board-features has a table of attacks"),
                                 Option::flag("pairs", &BoardProblem::pairs)
                                     .with_help("Whether board-features has a table of pawn pairs")},
                     .args = ARGS_TYPE(BoardArgs, "kernels/nnue/board_features/args.h"),
                     .items = "positions",
                     .batch_is_public = true,
                     .records = RecordType{ARGS_FIELD(BoardArgs, boards), sizeof(Board)}}) {}

  void normalise(BoardProblem& problem) const override {
    require(problem.slots() > 0, "board-features needs at least one table");
  }

  void generate_record(Random& random, std::span<std::uint8_t> record) const override {
    const Board board = played_board(random);
    std::memcpy(record.data(), &board, sizeof board);
  }

  void check_record(std::span<const std::uint8_t> record) const override {
    Board board{};
    std::memcpy(&board, record.data(), sizeof board);
    require(board.is_sound(), "{}", chess::unsound_board);
  }

  Example example(const BoardProblem& problem, const IndexRows& batch,
                  ExampleOptions options) const override {
    Example example = board_example(problem, batch, options.seed);
    // Without its second plane, the first board has no kings.
    if (batch.rows() > 0)
      example.inputs.bad_inputs.push_back({ARGS_FIELD(BoardArgs, boards), 1, 8, 0, "board"});
    return example;
  }

  BytesMoved bytes_moved(const BoardProblem& problem, const BatchFacts& batch,
                         std::string_view) const override {
    const double bytes =
        batch.items * (sizeof(Board) + 2.0 * sizeof(int) * static_cast<double>(problem.slots()));
    return {bytes, bytes, bytes};
  }

  ContractCases contract_cases() const override {
    return {.small = {{"boards_all_tables", "piece_tables=2 attacks=1 pairs=1", 37, 3},
                      {"boards_pieces", "piece_tables=1", 9}},
            .large = {{"boards_stockfish", "attacks=1 pairs=1", 3000},
                      {"boards_attacks", "piece_tables=0 attacks=1", 700, 1}}};
  }

  std::optional<std::string> explain(const Fault& fault) const override {
    if (fault.kind == unsound_board_fault)
      return text("{}: it is board {} of the batch", chess::unsound_board, fault.value);
    if (fault.kind != full_row_fault) return std::nullopt;
    return text("board {} of the batch has more features than a row's {} slots", fault.value, fault.limit);
  }
};

}  // namespace

DEFINE_OPERATION(BoardFeatures, board_features)

}  // namespace sparsesmith
