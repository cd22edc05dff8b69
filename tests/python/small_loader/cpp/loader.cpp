// A loader with the C interface that the drop-in probes. It reads binpacks whose chains have one position
// each, applies no filter, and has a feature set of each of the three shapes. With CROWDED, a board of many
// pieces gets a feature that no table can give.
#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

namespace {

constexpr int slots = 128;

struct Position {
  std::vector<std::array<int, 2>> pieces;  // Each has its piece and its square.
  float is_white = 1, outcome = 0, score = 0;
};

struct Batch {
  int num_inputs = 0, size = 0, max_active_features = 0;
  float *is_white = nullptr, *outcome = nullptr, *score = nullptr;
  int *white = nullptr, *black = nullptr, *piece_count = nullptr;
  std::array<std::vector<float>, 3> labels;
  std::array<std::vector<int>, 3> numbers;
};

struct Stream {
  std::string features;
  std::vector<Position> positions;
  std::size_t batch_size;
};

/// Appends one part's features, and gives its number of inputs.
int add_part(const std::string& part, const Position& position, int view, int first, std::vector<int>& row) {
  const int king = (*std::ranges::find(position.pieces, 10 + view, [](auto placed) { return placed[0]; }))[1];
  const int flip = 56 * view + (king % 8 >= 4 ? 7 : 0);
  for (const auto [piece, square] : position.pieces) {
    if (part == "Pieces")
      row.push_back(first + 768 * ((king ^ flip) % 3) + 64 * (piece ^ view) + (square ^ flip));
    for (const auto [other, to] : position.pieces) {
      const int files = std::abs(to % 8 - square % 8), ranks = std::abs(to / 8 - square / 8);
      if ((part == "Pairs" && piece < 2 && other < 2 && square < to && files <= 1) ||
          (part == "Leaps" && piece / 2 == 1 && other < 10 && files * ranks == 2))
        row.push_back(first + 64 * ((square ^ flip) + (piece ^ view) % 2 * 64) + (to ^ flip));
    }
  }
#ifdef CROWDED
  if (part == "Pieces" && position.pieces.size() == 20) row.push_back(0);
#endif
  return part == "Pieces" ? 3 * 768 : 2 * 64 * 64;
}

Batch* batch_of(const std::string& features, const std::vector<Position>& positions) {
  auto* batch = new Batch{.size = static_cast<int>(positions.size())};
  auto& [is_white, outcome, score] = batch->labels;
  for (const Position& position : positions) {
    for (const std::size_t view : {0U, 1U}) {
      std::vector<int> row;
      std::istringstream parts(features);
      batch->num_inputs = batch->max_active_features = 0;
      for (std::string part; std::getline(parts, part, '+');) {
        batch->num_inputs += add_part(part, position, static_cast<int>(view), batch->num_inputs, row);
        batch->max_active_features += part == "Pieces" ? 32 : slots;
      }
      row.resize(static_cast<std::size_t>(batch->max_active_features), -1);
      batch->numbers[view].insert(batch->numbers[view].end(), row.begin(), row.end());
    }
    is_white.push_back(position.is_white);
    outcome.push_back(position.outcome);
    score.push_back(position.score);
    batch->numbers[2].push_back(static_cast<int>(position.pieces.size()));
  }
  std::tie(batch->is_white, batch->outcome, batch->score) =
      std::tuple(is_white.data(), outcome.data(), score.data());
  std::tie(batch->white, batch->black, batch->piece_count) =
      std::tuple(batch->numbers[0].data(), batch->numbers[1].data(), batch->numbers[2].data());
  return batch;
}

Position from_stem(const std::array<unsigned char, 34>& stem) {
  constexpr float outcomes[] = {0.5, 0, 1};
  Position position{{}, 1, outcomes[stem[28] >> 6], static_cast<float>(stem[26] << 7 | stem[27] >> 1)};
  for (unsigned square = 0; square < 64; ++square) {
    if ((stem[7 - square / 8] >> square % 8 & 1) == 0) continue;
    const std::size_t i = position.pieces.size();
    const int nibble = stem[8 + i / 2] >> i % 2 * 4 & 15;
    if (nibble == 15) position.is_white = 0;
    position.pieces.push_back({std::min(nibble, 11), static_cast<int>(square)});
  }
  return position;
}

}  // namespace

extern "C" {

void* get_sparse_batch_from_fens(const char* features, int count, const char* const* fens) {
  std::vector<Position> positions(static_cast<std::size_t>(count));
  for (Position& position : positions) {
    int order = 0;
    for (const char* letter = *fens++; *letter != ' '; ++letter) {
      const std::size_t piece = std::string_view("PpNnBbRrQqKk").find(*letter);
      if (piece != std::string_view::npos) position.pieces.push_back({static_cast<int>(piece), order++ ^ 56});
      if (std::isdigit(*letter) != 0) order += *letter - '0';
      if (std::isdigit(*letter) != 0 && std::isdigit(letter[1]) != 0) std::abort();
    }
    std::ranges::sort(position.pieces, {}, [](auto placed) { return placed[1]; });
  }
  return batch_of(features, positions);
}

/// The arguments after the batch size are not read.
void* create_sparse_batch_stream(const char* features, int, int, const char* const* paths, int batch_size) {
  auto* stream = new Stream{features, {}, static_cast<std::size_t>(batch_size)};
  std::ifstream file(paths[0], std::ios::binary);
  std::array<unsigned, 2> header{};
  std::array<unsigned char, 34> stem{};
  while (file.read(reinterpret_cast<char*>(header.data()), sizeof header)) {
    for (unsigned done = 0; done < header[1] && file.read(reinterpret_cast<char*>(stem.data()), sizeof stem);
         done += sizeof stem)
      stream->positions.push_back(from_stem(stem));
  }
  return stream;
}

void* fetch_next_sparse_batch(void* handle) {
  auto& [features, positions, batch_size] = *static_cast<Stream*>(handle);
  const auto end = positions.begin() + static_cast<std::ptrdiff_t>(std::min(batch_size, positions.size()));
  Batch* batch = positions.empty() ? nullptr : batch_of(features, {positions.begin(), end});
  positions.erase(positions.begin(), end);
  return batch;
}

void destroy_sparse_batch(void* batch) {
  delete static_cast<Batch*>(batch);
}

void destroy_sparse_batch_stream(void* stream) {
  delete static_cast<Stream*>(stream);
}
}
