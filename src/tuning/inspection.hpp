// What `bench` and `verify` do: run the kernels that a trainer would get, on buffers of our own.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "runtime/choice.hpp"
#include "runtime/platform.hpp"
#include "tuner/compile_pool.hpp"
#include "workload/workload.hpp"

namespace sparsesmith {

struct Measurement {
  std::string config;
  Timing timing;
};

struct DirectionBench {
  Route route;
  Measurement chosen, built_in;
  std::optional<Measurement> yardstick;
  std::vector<Measurement> others;
  std::string noise;  ///< Why the times are in doubt; empty if they are not.
};

class Inspection {
 public:
  /// `awkward` inputs reach the slow paths too: they suit a check, and would mislead a timing.
  Inspection(const Platform& platform, Device& device, const std::vector<Winner>& winners,
             const Workload& workload, bool awkward = false);

  const Choice& choice(Direction direction) const {
    return choices_[static_cast<std::size_t>(direction)].front();
  }

  /// What is wrong with the chosen pair's results; empty if nothing is.
  std::string verify();

  /// Whether a config can run in that direction. Parameters that it leaves out take their family's guess.
  std::optional<Candidate> complete(const Config& config, Direction direction) const;

  /// Throws if any kernel gives wrong results.
  DirectionBench bench(Direction direction, const std::vector<Candidate>& others = {});

 private:
  Loaded load(const Candidate& candidate) { return pool_.load(candidate.plan, {}); }
  /// Gives nothing where the problem has no such direction.
  std::optional<Loaded> load_chosen(Direction direction);

  ActivityLog no_log_;
  CompilePool pool_;
  std::vector<Catalog> catalogs_;
  std::array<std::vector<Choice>, 2> choices_;
  Fixture fixture_;
};

}  // namespace sparsesmith
