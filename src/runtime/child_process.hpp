#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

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

  /// The next line of output. Empty if `timeout_s` passes first, or the output has ended.
  std::optional<std::string> read_line(double timeout_s);
  bool output_ended() const { return ended_; }

  /// Waits up to `grace_s` for it to end, and then kills it. Gives nothing if it exited with 0, and
  /// otherwise how it ended, as "exited with 1" or "was killed by signal 11".
  std::optional<std::string> finish(double grace_s);

 private:
  pid_t pid_ = -1;
  int output_ = -1;
  std::string unread_;
  bool ended_ = false;
};

/// Runs a program, passing its output to our standard error. Throws if it fails or outlasts `limit_s`.
void run_to_completion(const std::vector<std::string>& arguments, const std::vector<std::string>& assignments,
                       double limit_s);

}  // namespace sparsesmith
