// A reader's state as bytes. Checkpoints hold them, so a later release must read this version.
#pragma once

#include <string>
#include <string_view>

#include "feed/pipeline.hpp"

namespace sparsesmith::feed {

/// The next position is number `taken`, counted from `origin`.
struct Bookmark {
  Progress origin;
  std::int64_t taken = 0;
};

/// The state is whole once `set_taken` has been called on it, which may be done again and again.
std::string save_state(const Stream& stream, const Progress& origin);
void set_taken(std::string& state, std::int64_t taken);

/// Throws, with the cause, unless the state is whole and belongs to this stream and rank.
Bookmark load_state(const Stream& stream, std::string_view state);

}  // namespace sparsesmith::feed
