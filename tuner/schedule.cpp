#include "tuner/schedule.hpp"

#include <algorithm>
#include <thread>

namespace sparsesmith {

void share_device(std::span<Search* const> searches, const Clock& clock,
                  const std::function<bool()>& compilers_are_busy, const std::function<void()>& after_step) {
  struct Account {
    Search* search;
    double spent_s = 0;

    double usage() const { return spent_s / search->promise(); }
  };
  std::vector<Account> open;
  for (Search* search : searches) open.push_back({search});
  for (;;) {
    std::erase_if(open, [](const Account& account) { return account.search->is_done(); });
    if (open.empty()) return;
    std::ranges::stable_sort(open, {}, &Account::usage);
    const auto next = std::ranges::find_if(open, [&](const Account& account) {
      constexpr double longest_lead = 2;
      return account.search->is_ready() &&
             (account.usage() <= longest_lead * open.front().usage() || !compilers_are_busy());
    });
    if (next == open.end()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      continue;
    }
    const double start = clock();
    next->search->step();
    next->spent_s += clock() - start;
    after_step();
  }
}

}  // namespace sparsesmith
