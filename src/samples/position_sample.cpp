#include "samples/position_sample.hpp"

#include <filesystem>

#include "core/error.hpp"
#include "feed/reader.hpp"
#include "kernels/nnue/board_features/host_rows.h"
#include "kernels/nnue/board_features/problem.hpp"
#include "samples/npy.hpp"
#include "samples/npz.hpp"
#include "workload/bytes.hpp"

namespace sparsesmith {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t sampled_positions = 16384;

/// The tables of board-features. An empty one is absent.
struct FeatureSet {
  std::vector<int> pieces, attacks, pairs;
};

std::vector<chess::Board> first_boards(const std::string& path, bool is_filtered) {
  feed::StreamSettings settings{.paths = {path}, .cycle = false};
  if (is_filtered) settings.filters.emplace();
  std::vector<chess::Board> boards;
  feed::Reader(settings, feed::reader_threads(1))
      .read(sampled_positions, [&](std::span<const feed::Position> run) {
        std::ranges::transform(run, std::back_inserter(boards), &feed::Position::board);
      });
  require(!boards.empty(), "sample {}: it has no position{}", path,
          is_filtered ? " that the trainer's default filters keep" : "");
  return boards;
}

std::vector<int> table_in(const NpzArchive& archive, const std::string& name, int size) {
  if (!archive.has(name)) return {};
  const std::string npy = archive.read(name);
  const NpyArray array(npy);
  require(array.size() % size == 0 && array.size() / size <= chess::most_piece_tables,
          "'{}' has the wrong size", name);
  std::vector<int> table(static_cast<std::size_t>(array.size()));
  for (std::int64_t i = 0; i < array.size(); ++i) table.data()[i] = static_cast<int>(array.at(i));
  return table;
}

/// The drop-in names each file INPUTS-DIGEST.npz.
std::optional<FeatureSet> learned_set(std::int64_t inputs, const std::string& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    if (file.filename().string().starts_with(text("{}-", inputs)) && file.extension() == ".npz")
      files.push_back(file);
  }
  if (files.empty()) return std::nullopt;
  const fs::path newest =
      std::ranges::max(files, {}, [](const fs::path& file) { return fs::last_write_time(file); });
  return naming(text("the learned feature set {}", newest.string()), [&] {
    const MappedFile file(newest);
    const NpzArchive archive(file.bytes());
    return FeatureSet{table_in(archive, "piece_tables", chess::piece_table_size),
                      table_in(archive, "attack_table", chess::attack_table_size),
                      table_in(archive, "pair_table", chess::pair_table_size)};
  });
}

/// A real layout of king buckets is not known here. The usual ones are mirrored, and give the squares near
/// the king's own back rank a bucket each.
FeatureSet piece_square_set(int buckets) {
  FeatureSet set;
  for (const int view : {0, 1}) {
    for (int king = 0; king < 64; ++king) {
      const int flip = 56 * view + (buckets > 1 && buckets <= 32 && king % 8 >= 4 ? 7 : 0),
                seen = king ^ flip;
      const int bucket = std::min(buckets <= 32 ? seen / 8 * 4 + seen % 8 : seen, buckets - 1);
      for (int placed = 0; placed < chess::placed_pieces; ++placed) {
        const int type = placed / 128, colour = placed / 64 % 2;
        set.pieces.push_back(768 * bucket + 384 * (colour ^ view) + 64 * type + (placed % 64 ^ flip));
      }
    }
  }
  return set;
}

}  // namespace

bool holds_positions(const std::string& path) {
  return naming(text("sample {}", path), [&] {
    const MappedFile file(path);
    return !looks_like_npy(file.bytes()) && !looks_like_npz(file.bytes()) && feed::format_of(file.bytes());
  });
}

bool takes_boards(const Operation& operation) {
  return dynamic_cast<const OperationOf<BoardProblem>*>(&operation) != nullptr;
}

IndexRows sample_boards(const std::string& path, const RecordType& type) {
  const std::vector<chess::Board> boards = first_boards(path, false);
  return type.rows_of({reinterpret_cast<const std::uint8_t*>(boards.data()), std::span(boards).size_bytes()});
}

IndexSample sample_features(const std::string& path, std::int64_t inputs,
                            const std::string& feature_sets_folder) {
  IndexSample sample{.inputs = inputs};
  std::optional<FeatureSet> set = learned_set(inputs, feature_sets_folder);
  const bool is_filtered = set && feed::DataFile(path).format() != feed::Format::bulletformat;
  if (!set) {
    const std::int64_t buckets = inputs / chess::placed_pieces;
    require(
        inputs % chess::placed_pieces == 0 && buckets >= 1 && buckets <= 64,
        "sample {}: no feature set with {} inputs has been learned. Start the trainer once with `sparsesmith "
        "run`, or give the --inputs of a piece-square set, which are 768 for each king bucket",
        path, inputs);
    set = piece_square_set(static_cast<int>(buckets));
    if (buckets > 1)
      sample.remarks.push_back(
          text("its features are piece-square inputs in a typical layout of {} king buckets", buckets));
  }
  BoardArgs args{};
  args.piece_tables.data = set->pieces.data();
  args.attack_table.data = set->attacks.empty() ? nullptr : set->attacks.data();
  args.pair_table.data = set->pairs.empty() ? nullptr : set->pairs.data();
  const auto piece_tables = static_cast<int>(set->pieces.size() / chess::piece_table_size);
  sample.max_active = chess::row_slots(piece_tables, !set->attacks.empty(), !set->pairs.empty());
  for (const chess::Board& board : first_boards(path, is_filtered)) {
    chess::HostRows rows;
    rows.fill(args, piece_tables, board);
    for (const int view : {0, 1}) sample.rows.add_row(rows.row(view));
  }
  return sample;
}

}  // namespace sparsesmith
