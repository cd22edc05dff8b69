#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/interruption.hpp"

namespace sparsesmith {

/// A program run with our environment. Its standard input is empty, and its standard output is a pipe to
/// us. It is killed when this object dies.
class ChildProcess {
 public:
  /// Each of `assignments`, as NAME=value, replaces that variable.
  explicit ChildProcess(const std::vector<std::string>& arguments,
                        const std::vector<std::string>& assignments = {});
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// The time that we have waited for its output while neither it nor this process was stopped.
  double seconds() const { return seconds_; }

  /// The next line of output. Empty if `timeout_s` passes on that clock first, the output has ended, or
  /// the `interruption` comes.
  std::optional<std::string> read_line(double timeout_s, const Interruption* interruption = nullptr);
  bool output_ended() const { return ended_; }

  /// Waits up to `grace_s` for it to end, and then kills it. Gives nothing if it exited with 0, and
  /// otherwise how it ended, as "exited with 1" or "was killed by signal 11".
  std::optional<std::string> finish(double grace_s);

 private:
  bool is_stopped() const;

  pid_t pid_ = -1;
  int output_ = -1;
  std::string unread_;
  bool ended_ = false;
  double seconds_ = 0;
};

/// The hidden flag that makes a `sparsesmith tune` child end when the thread that starts it does.
std::string parent_flag();
/// The child's side of that flag. It does not return if the parent has ended already.
void end_with_parent(pid_t parent);

/// Runs a program, passing its output to our standard error. Throws if it fails or outlasts `limit_s`. Gives
/// false, having killed it, if this process handles a SIGINT or SIGTERM meanwhile.
bool run_to_completion(const std::vector<std::string>& arguments, const std::vector<std::string>& assignments,
                       double limit_s);

}  // namespace sparsesmith
