#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/comparison.h"
#include "core/plan.hpp"

namespace sparsesmith {

enum class DeviceKind { cpu, cuda };

struct DeviceInfo {
  DeviceKind kind = DeviceKind::cpu;
  std::string name;
  int processors = 1;    ///< Multiprocessors, or cores.
  int architecture = 0;  ///< 90 for sm_90.
  int threads_per_processor = 2048;
  std::int64_t shared_bytes_per_block = 0;
  std::int64_t l2_bytes = 0;
  std::int64_t memory_bytes = 0;
  std::string driver;
  bool is_partition = false;  ///< Whether `processors` counts only those of a green context.

  /// The model, as it stands in a winner's key.
  std::string key() const;

  /// This GPU as a model of its own, with the shared memory and the atomics of sm_75, sm_86 or sm_89.
  DeviceInfo held_to(int older_architecture) const;
  bool is_held() const;
  bool has_vector_atomics() const;
};

struct Binary {
  std::string image;
  std::string compiler;
};

using Binaries = std::vector<std::shared_ptr<const Binary>>;

/// The most that any step of a plan uses.
struct Resources {
  int registers = 0;
  int local_bytes = 0;  ///< Above 0 when registers spill.
  std::int64_t shared_bytes = 0;
  double occupancy = 0;  ///< The least share of a multiprocessor's threads that any step can fill.
};

/// A plan that is loaded on a device.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Enqueues the steps with bound `args`. Allocates no device memory, and waits for a GPU only if the plan
  /// does.
  void launch(const Args& args, void* stream) const { enqueue(args, stream, false); }
  /// Enqueues the steps that fill the plan's kept memory.
  void set_up(const Args& args, void* stream) const { enqueue(args, stream, true); }
  virtual bool waits() const { return false; }
  virtual Resources resources() const = 0;

 private:
  virtual void enqueue(const Args& args, void* stream, bool setting_up) const = 0;
};

struct Launch {
  const Executable* executable;
  OwnedArgs args;
};

/// Launches that are timed together, and so give one timing sample.
using LaunchGroup = std::vector<Launch>;

/// Device memory, freed with its last owner.
using Buffer = std::shared_ptr<void>;

/// Bytes a microsecond that plain reads reach from each level; 0 where it was not measured.
struct Ceilings {
  double memory = 0, l2 = 0, l1 = 0;
};

/// Times work on a caller's stream, without ever waiting for it.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  virtual void start(void* stream) = 0;
  virtual void stop(void* stream) = 0;
  /// Microseconds; nothing while the work is unfinished.
  virtual std::optional<double> read() = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  /// Makes `info` that of the part of the device on which a caller's stream runs. It precedes any other use.
  virtual void follow(void* /*stream*/) {}

  /// The compiler and its version, as in a winner's key; empty when there is none.
  virtual std::string compiler() = 0;
  /// Throws, saying what to install, when there is none.
  virtual void require_compiler() {}
  /// May be called from many threads at once.
  virtual Binary compile(const Kernel& kernel) = 0;
  /// Takes one binary for each step. Safe from many threads at once, and while a stream is being captured.
  virtual std::unique_ptr<Executable> load(const Plan& plan, const Binaries& binaries) = 0;

  /// Where a fixture's kernels report bad indices; the same address on the host and on the device.
  virtual Fault* fault() = 0;
  virtual bool is_capturing(void* stream) = 0;
  virtual std::unique_ptr<Stopwatch> stopwatch() = 0;

  // The rest serve tuning, checking and served tables, and wait for the device.
  virtual Buffer allocate(std::int64_t bytes) = 0;
  /// Host memory that kernels reach at the same address. Safe while a stream is being captured.
  virtual Buffer allocate_pinned(std::int64_t bytes) { return allocate(bytes); }
  /// Waits for every stream.
  virtual void synchronise() {}
  virtual void upload(void* to, const void* from, std::int64_t bytes) = 0;
  virtual void download(void* to, const void* from, std::int64_t bytes, void* stream) = 0;
  /// Copies within the device's memory.
  virtual void copy(void* to, const void* from, std::int64_t bytes) = 0;
  virtual void fill(void* to, std::uint32_t word, std::int64_t words) = 0;
  virtual Mismatches compare(const Comparison& comparison) = 0;
  virtual void run(const LaunchGroup& launches) = 0;
  /// Microseconds for each sample, run back to back, with no time spent waiting for the host.
  virtual std::vector<double> time(std::span<const LaunchGroup> samples) = 0;
  /// Starts compiling the kernels with which the device checks and times.
  virtual void expect_tuning() {}
  /// The microseconds for which the device stands idle when the host waits for a result and launches again.
  virtual double wait_us() { return 0; }
  /// What would distort a timing right now, such as another process's load; empty if nothing would.
  virtual std::string interference() { return {}; }
  /// Uses no more than `max_bytes` of memory.
  virtual Ceilings ceilings(std::int64_t /*max_bytes*/) { return {}; }
};

/// Throws, naming the index, if a kernel has reported one. Clears the report.
void raise_if_faulted(Fault& fault);

}  // namespace sparsesmith
