#pragma once

#include <gmock/gmock.h>

#include "feed/reader.hpp"
#include "tests/support/chess_files.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace sparsesmith::feed {

using Positions = std::vector<Position>;

inline Positions next_positions(Reader& reader, std::int64_t count) {
  Positions positions;
  reader.read(count, [&](std::span<const Position> run) {
    positions.insert(positions.end(), run.begin(), run.end());
  });
  return positions;
}

inline Positions read_whole(StreamSettings settings, int threads = 2) {
  settings.cycle = false;
  Reader reader(std::move(settings), threads);
  return next_positions(reader, INT32_MAX);
}

inline Positions read_in_order(const std::string& path) {
  return read_whole({.paths = {path}, .shuffle = false});
}

}  // namespace sparsesmith::feed
