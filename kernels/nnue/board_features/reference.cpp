// The reference walks an array of squares, and shares no geometry with the kernels.
#include <array>
#include <cstring>

#include "core/error.hpp"
#include "kernels/nnue/board_features/problem.hpp"

namespace sparsesmith {
namespace {

/// Each square has its piece, or -1.
using Mailbox = std::array<int, 64>;

Mailbox mailbox_of(std::span<const std::uint8_t> record) {
  Mailbox pieces{};
  for (std::size_t square = 0; square < 64; ++square) {
    const auto bit = [&](std::size_t plane) { return record[8 * plane + square / 8] >> square % 8 & 1; };
    const int code = bit(0) + 2 * bit(1) + 4 * bit(2);
    pieces[square] = code == 0 ? -1 : 2 * (code - 1) + bit(3);
  }
  return pieces;
}

bool is_attack(const int* pieces, int from, int to) {
  const int files = to % 8 - from % 8, ranks = to / 8 - from / 8, type = pieces[from] / 2;
  const int distance = std::max(std::abs(files), std::abs(ranks));
  if (from == to || type == chess::king) return false;
  if (type == chess::pawn) return distance == 1 && ranks == (pieces[from] % 2 == 0 ? 1 : -1);
  if (type == chess::knight) return std::abs(files * ranks) == 2;
  const bool is_straight = files == 0 || ranks == 0, is_diagonal = std::abs(files) == std::abs(ranks);
  if (!(is_straight && type != chess::bishop) && !(is_diagonal && type != chess::rook)) return false;
  for (int step = 1; step < distance; ++step) {
    if (pieces[from + step * (to - from) / distance] >= 0) return false;
  }
  return true;
}

struct Tables {
  HostTensor pieces, attacks, pairs;
};

std::vector<int> features_of(const Mailbox& board, int view, const Tables& tables) {
  std::vector<int> placed, row;
  int king = 0;
  for (int square = 0; square < 64; ++square) {
    const int piece = board.data()[square];
    if (piece >= 0) placed.push_back(64 * piece + square);
    if (piece == 2 * chess::king + view) king = square;
  }
  const int half = 2 * view + (king % 8 >= 4 ? 1 : 0);
  for (const int first : tables.attacks.rows > 0 ? placed : std::vector<int>()) {
    for (const int second : placed) {
      if (is_attack(board.data(), first % 64, second % 64))
        row.push_back(tables.attacks.row<int>(0)[(half * 768 + first) * 768 + second]);
    }
  }
  for (const int first : tables.pairs.rows > 0 ? placed : std::vector<int>()) {
    for (const int second : placed) {
      if (first < 128 && second < 128 && first % 64 < second % 64 && std::abs(first % 8 - second % 8) <= 1)
        row.push_back(tables.pairs.row<int>(0)[(half * 128 + first) * 128 + second]);
    }
  }
  for (std::int64_t table = 0; table < tables.pieces.rows; ++table) {
    for (const int piece : placed)
      row.push_back(tables.pieces.row<int>(table)[(64 * view + king) * 768 + piece]);
  }
  std::erase_if(row, [](int feature) { return feature < 0; });
  return row;
}

/// One entry in `gap` is negative, and so stands for no feature.
HostTensor random_table(Field<Tensor> field, std::int64_t count, int size, std::size_t gap, Random& random) {
  HostTensor table(field, count, size, sizeof(int));
  for (int& entry : std::span(table.row<int>(0), static_cast<std::size_t>(count * size))) {
    const std::uint64_t bits = random.next();
    entry = (bits >> 32) % gap == 0 ? -1 - static_cast<int>(bits & 1) : static_cast<int>(bits & 0xfffff);
  }
  return table;
}

}  // namespace

Example board_example(const BoardProblem& problem, const IndexRows& batch, std::uint64_t seed) {
  using namespace chess;
  Random random(seed);
  const Tables tables{
      random_table(ARGS_FIELD(BoardArgs, piece_tables), problem.piece_tables, piece_table_size, 16, random),
      random_table(ARGS_FIELD(BoardArgs, attack_table), problem.attacks ? 1 : 0, attack_table_size, 3,
                   random),
      random_table(ARGS_FIELD(BoardArgs, pair_table), problem.pairs ? 1 : 0, pair_table_size, 16, random)};
  Example example;
  for (const HostTensor& table : {tables.pieces, tables.attacks, tables.pairs}) {
    if (table.rows > 0) example.inputs.tensors.push_back(table);
  }
  for (const int view : {0, 1}) {
    HostTensor rows(view == 0 ? ARGS_FIELD(BoardArgs, white) : ARGS_FIELD(BoardArgs, black), batch.rows(),
                    problem.slots(), sizeof(int));
    rows.strided = true;
    for (std::int64_t r = 0; r < batch.rows(); ++r) {
      std::vector<int> row =
          features_of(mailbox_of(problem.op->declared.records.value().at(batch, r)), view, tables);
      require(std::ssize(row) <= problem.slots(), "board {} has more features than a row has slots", r);
      row.resize(static_cast<std::size_t>(problem.slots()), -1);
      std::ranges::copy(row, rows.row<int>(r));
    }
    example.outputs.push_back(Expectation::exactly(view == 0 ? "white" : "black", Direction::forward, rows));
  }
  return example;
}

}  // namespace sparsesmith
