#pragma once

#include <vector>

#include "core/config.hpp"
#include "core/trial.hpp"

namespace sparsesmith {

/// What a search measures with: a device, or a recording.
class Bench {
 public:
  virtual ~Bench() = default;

  /// A hint that `config` will be admitted soon.
  virtual void expect(const Config& /*config*/) {}

  /// Whether an expected config can be admitted without waiting for a compiler.
  virtual bool is_ready(const Config& /*config*/) { return true; }

  /// Compiles, loads and verifies. The trial has no timing yet; only if it is ok may `time` follow.
  virtual Trial admit(const Config& config) = 0;

  /// `count` more samples, in microseconds, of the config admitted last, which has had `first` so far.
  virtual std::vector<double> time(int first, int count) = 0;
};

}  // namespace sparsesmith
