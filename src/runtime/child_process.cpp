#include "runtime/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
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

namespace sparsesmith {
namespace {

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

std::optional<std::string> ChildProcess::read_line(double timeout_s) {
  const double deadline = steady_seconds() + timeout_s;
  for (;;) {
    if (const std::size_t end = unread_.find('\n'); end != std::string::npos) {
      std::string line = unread_.substr(0, end);
      unread_.erase(0, end + 1);
      return line;
    }
    if (ended_) return unread_.empty() ? std::nullopt : std::optional(std::exchange(unread_, {}));
    const double left_s = std::clamp(deadline - steady_seconds(), 0.0, 3600.0);
    pollfd waiting{output_, POLLIN, 0};
    if (poll(&waiting, 1, static_cast<int>(left_s * 1000) + 1) <= 0) {
      if (steady_seconds() >= deadline) return std::nullopt;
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
    for (const double deadline = steady_seconds() + seconds; waitpid(pid, &status, WNOHANG) == 0;) {
      if (steady_seconds() >= deadline) return false;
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

void run_to_completion(const std::vector<std::string>& arguments, const std::vector<std::string>& assignments,
                       double limit_s) {
  ChildProcess child(arguments, assignments);
  const double deadline = steady_seconds() + limit_s;
  while (const auto line = child.read_line(deadline - steady_seconds()))
    std::fprintf(stderr, "%s\n", line->c_str());
  if (!child.output_ended())
    fail(Failure::tuning, "{} did not finish in {:.0f} s", arguments.front(), limit_s);
  if (const auto ending = child.finish(10)) fail(Failure::tuning, "{} {}", arguments.front(), *ending);
}

}  // namespace sparsesmith
