// Encoders of the four formats of positions.
#pragma once

#include <string>

#include "feed/decoders.hpp"
#include "tests/support/chess_games.hpp"

namespace sparsesmith::feed {

inline constexpr Format all_formats[] = {Format::binpack, Format::bin, Format::bulletformat,
                                         Format::viriformat};

/// A binpack gets one chunk. Files of one format can be joined.
std::string encode(Format format, const std::vector<Plies>& games);

/// Gives the positions as the format keeps them: bulletformat sees each from the side to move.
std::vector<Position> positions_in(Format format, const std::vector<Plies>& games);

}  // namespace sparsesmith::feed
