// A forked child has only the thread that called fork, so a lock that another thread held, or a SQLite
// connection that it had open, would stay so for good. Instead, fork waits until no thread is in the library.
#pragma once

namespace sparsesmith {

/// Makes a fork on another thread wait for as long as this object lives. Guards may nest.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

  /// Lifts this thread's guards during a long wait. The thread must hold no lock and no open cache.
  class Pause {
   public:
    Pause();
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    int depth_;
  };
};

/// The number of forks between this process and the one that loaded the library. Work that a thread claimed
/// under another number has no thread in this process to finish it.
int fork_generation();

}  // namespace sparsesmith
