#pragma once

#include <optional>

#include "core/family.hpp"
#include "core/sources.hpp"
#include "tuner/bench.hpp"
#include "tuner/compile_pool.hpp"
#include "tuner/statistics.hpp"

namespace sparsesmith {

/// Measures one direction's candidates on a device. All that it is given must outlive it.
class DeviceBench final : public Bench {
 public:
  /// Where there is a saved state, `partner` is a sound plan of the other direction: it fills the state for
  /// a backward candidate, or proves the state that a forward candidate left.
  DeviceBench(const Catalog& catalog, const Sources& sources, CompilePool& pool, Fixture& fixture,
              ActivityLog& activity, std::optional<Loaded> partner);

  /// These configs are timed even if they spill registers.
  void insist_on(std::vector<Config> configs) { insisted_ = std::move(configs); }

  void set_partner(Loaded partner) { partner_ = std::move(partner); }

  void expect(const Config& config) override;
  bool is_ready(const Config& config) override;
  Trial admit(const Config& config) override;
  std::vector<double> time(int first, int count) override;

  /// The plan of the last config that was admitted as ok.
  const Loaded& admitted() const { return *sound_; }

 private:
  Subject subject(std::string config) const {
    return {catalog_.target().problem.direction, std::move(config)};
  }
  std::string verify(const Loaded& loaded);
  void judge(const Plan& plan, bool may_spill, Trial& trial);

  const Catalog& catalog_;
  const Sources& sources_;
  CompilePool& pool_;
  Fixture& fixture_;
  ActivityLog& activity_;
  std::optional<Loaded> partner_, sound_;
  std::string sound_config_;
  std::vector<Config> insisted_;
  std::map<std::string, CompilePool::Compiles> expected_;
};

/// Why a timing that has just been taken is in doubt; empty if it is not.
std::string noise_after(Device& device, const Timing& timing);

/// Plans that run one after another and are timed as one.
using Lineup = std::vector<const Loaded*>;

/// `time_side_by_side` on a fixture, with rotating batches.
std::vector<Timing> time_lineups(Fixture& fixture, const std::vector<Lineup>& lineups, int rounds,
                                 const std::function<bool()>& out_of_time);

}  // namespace sparsesmith
