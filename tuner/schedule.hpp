#pragma once

#include <functional>
#include <span>

#include "tuner/search.hpp"

namespace sparsesmith {

/// Runs searches side by side on one device until all are done, so that one's candidates compile while
/// another's are timed. Each gets time in proportion to its promise. `compilers_are_busy` says whether a
/// search that runs ahead of its share would hold up the others. `after_step` may move the deadlines.
void share_device(std::span<Search* const> searches, const std::function<bool()>& compilers_are_busy,
                  const std::function<void()>& after_step);

}  // namespace sparsesmith
