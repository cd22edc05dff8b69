#pragma once

namespace sparsesmith {

/// Lets a long wait learn of a SIGINT or SIGTERM that the program handles. Python's handlers, like many, only
/// set a flag, which nothing reads until our call has returned.
///
/// While any of these objects lives, each handler is wrapped in one that also counts the signal. A signal
/// that is ignored, or that ends the process, is left as it is.
class Interruption {
 public:
  Interruption();
  ~Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  /// Whether either signal has reached any thread since this object was made.
  bool has_come() const;

 private:
  unsigned signals_before_;
};

}  // namespace sparsesmith
