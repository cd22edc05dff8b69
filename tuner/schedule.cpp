#include "tuner/schedule.hpp"

#include <algorithm>
#include <thread>

namespace sparsesmith {

void share_device(std::span<Search* const> searches, const std::function<bool()>& compilers_are_busy,
                  const std::function<void()>& after_step) {
  const auto usage = [](const Search* search) { return search->spent_s() / search->promise(); };
  std::vector open(searches.begin(), searches.end());
  for (;;) {
    std::erase_if(open, [](Search* search) { return search->is_done(); });
    if (open.empty()) return;
    std::ranges::stable_sort(open, {}, usage);
    const auto next = std::ranges::find_if(open, [&](Search* search) {
      constexpr double longest_lead = 2;
      return search->is_ready() &&
             (usage(search) <= longest_lead * usage(open.front()) || !compilers_are_busy());
    });
    if (next == open.end()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      continue;
    }
    (*next)->step();
    after_step();
  }
}

}  // namespace sparsesmith
