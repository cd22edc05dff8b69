#include "runtime/interruption.hpp"

#include <atomic>
#include <csignal>
#include <mutex>

namespace sparsesmith {
namespace {

struct Wrapped {
  int number;
  struct sigaction original;
};

Wrapped wrapped[] = {{SIGINT, {}}, {SIGTERM, {}}};
std::atomic<unsigned> signals_seen = 0;
std::mutex wrapping_mutex;
int listeners = 0;

void count_and_pass_on(int number, siginfo_t* information, void* context) {
  ++signals_seen;
  const struct sigaction& original = wrapped[number == SIGINT ? 0 : 1].original;
  if ((original.sa_flags & SA_SIGINFO) != 0) {
    original.sa_sigaction(number, information, context);
  } else {
    original.sa_handler(number);
  }
}

struct sigaction action_for(int number) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  return action;
}

}  // namespace

Interruption::Interruption() : signals_before_(signals_seen) {
  const std::scoped_lock lock(wrapping_mutex);
  if (listeners++ > 0) return;
  for (auto& [number, original] : wrapped) {
    struct sigaction action = action_for(number);
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
        action.sa_sigaction == count_and_pass_on) {
      continue;
    }
    original = action;
    action.sa_flags |= SA_SIGINFO;
    action.sa_sigaction = count_and_pass_on;
    sigaction(number, &action, nullptr);
  }
}

Interruption::~Interruption() {
  const std::scoped_lock lock(wrapping_mutex);
  if (--listeners > 0) return;
  for (const auto& [number, original] : wrapped) {
    // A handler that the program has installed meanwhile stays.
    if (action_for(number).sa_sigaction == count_and_pass_on) sigaction(number, &original, nullptr);
  }
}

bool Interruption::has_come() const {
  return signals_seen != signals_before_;
}

}  // namespace sparsesmith
