#include "runtime/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "runtime/fork_guard.hpp"

namespace sparsesmith {
namespace {

/// Waits are cut into slices, and none counts for more than its length. A suspension thus costs one slice.
constexpr double slice_s = 0.05;

std::vector<char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(),
                         [](const std::string& s) { return const_cast<char*>(s.c_str()); });
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& assignments) {
  std::vector<std::string> variables = assignments;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry, name = variable.substr(0, variable.find('=') + 1);
    if (std::ranges::none_of(assignments, [&](const std::string& a) { return a.starts_with(name); }))
      variables.emplace_back(variable);
  }
  return variables;
}

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& arguments,
                           const std::vector<std::string>& assignments) {
  const auto give_up = [&](int error) {
    fail(Failure::tuning, "cannot start {}: {}", arguments.front(), std::generic_category().message(error));
  };
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) give_up(errno);
  const std::vector<std::string> variables = environment_with(assignments);
  const std::vector<char*> argv = null_terminated(arguments), envp = null_terminated(variables);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  const int error = posix_spawn(&pid_, argv[0], &actions, nullptr, argv.data(), envp.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  output_ = ends[0];
  if (error != 0) {
    close(output_);
    give_up(error);
  }
}

ChildProcess::~ChildProcess() {
  finish(0);
  close(output_);
}

bool ChildProcess::is_stopped() const {
  siginfo_t change{};
  return pid_ >= 0 && waitid(P_PID, static_cast<id_t>(pid_), &change, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
         change.si_pid != 0;
}

std::optional<std::string> ChildProcess::read_line(double timeout_s, const Interruption* interruption) {
  const double deadline = seconds_ + timeout_s;
  for (;;) {
    if (const std::size_t end = unread_.find('\n'); end != std::string::npos) {
      std::string line = unread_.substr(0, end);
      unread_.erase(0, end + 1);
      return line;
    }
    if (ended_) return unread_.empty() ? std::nullopt : std::optional(std::exchange(unread_, {}));
    const double start = steady_seconds(), wait_s = std::clamp(deadline - seconds_, 0.0, slice_s);
    pollfd waiting{output_, POLLIN, 0};
    const bool has_output = poll(&waiting, 1, static_cast<int>(wait_s * 1000) + 1) > 0;
    if (!is_stopped()) seconds_ += std::min(steady_seconds() - start, slice_s + 0.01);
    if (!has_output) {
      if (seconds_ >= deadline || (interruption != nullptr && interruption->has_come())) return std::nullopt;
      continue;
    }
    char bytes[4096];
    const ssize_t count = read(output_, bytes, sizeof bytes);
    if (count > 0) unread_.append(bytes, static_cast<std::size_t>(count));
    ended_ = count == 0 || (count < 0 && errno != EINTR);
  }
}

std::optional<std::string> ChildProcess::finish(double grace_s) {
  if (pid_ < 0) return std::nullopt;
  const pid_t pid = std::exchange(pid_, -1);
  int status = 0;
  const auto ends_within = [&](double seconds) {
    for (double waited_s = 0; waitpid(pid, &status, WNOHANG) == 0; waited_s += 0.002) {
      if (waited_s >= seconds) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return true;
  };
  if (!ends_within(grace_s)) {
    kill(pid, SIGKILL);
    // A process that is stuck in a driver may not die even so; it must not take us with it.
    if (!ends_within(30)) return "did not end when killed";
  }
  if (WIFSIGNALED(status)) return text("was killed by signal {}", WTERMSIG(status));
  if (WEXITSTATUS(status) != 0) return text("exited with {}", WEXITSTATUS(status));
  return std::nullopt;
}

std::string parent_flag() {
  return text("--parent={}", getpid());
}

void end_with_parent(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) std::raise(SIGKILL);
}

bool run_to_completion(const std::vector<std::string>& arguments, const std::vector<std::string>& assignments,
                       double limit_s) {
  const Interruption interruption;
  ChildProcess child(arguments, assignments);
  const ForkGuard::Pause pause;
  while (!child.output_ended() && !interruption.has_come()) {
    if (const auto line = child.read_line(slice_s, &interruption))
      std::fprintf(stderr, "%s\n", line->c_str());
    if (child.seconds() > limit_s)
      fail(Failure::tuning, "{} did not finish in {:.0f} s", arguments.front(), limit_s);
  }
  if (interruption.has_come()) return false;
  if (const auto ending = child.finish(10)) fail(Failure::tuning, "{} {}", arguments.front(), *ending);
  return true;
}

}  // namespace sparsesmith
