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

std::string save_state(const Stream& stream, const Bookmark& bookmark);

/// Throws, with the cause, unless the state is whole and belongs to this stream and rank.
Bookmark load_state(const Stream& stream, std::string_view state);

}  // namespace sparsesmith::feed
