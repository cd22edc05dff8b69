#include "tests/kernels/contract.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tuner/compile_pool.hpp"
#include "tuner/search_space.hpp"

namespace sparsesmith {
namespace {

class ContractCheck {
 public:
  ContractCheck(Device& device, const ContractShape& contract, int repeats)
      : device_(device),
        repeats_(repeats),
        problem_(contract.problem),
        pool_(device, usable_cores(), no_log_),
        fixture_(device, problem_, {contract.indices()},
                 {.seed = 7, .row_gap = contract.row_gap, .awkward = contract.awkward}),
        bad_inputs_(problem_.op->batch_inputs(problem_, contract.indices(), Workshop::on_host()).bad_inputs) {
    bad_inputs_.insert(bad_inputs_.end(), fixture_.bad_inputs().begin(), fixture_.bad_inputs().end());
  }

  void run(std::size_t more) {
    std::vector<Candidate> candidates[2];
    for (const Direction direction : problem_.directions()) {
      auto& spread = candidates[static_cast<int>(direction)];
      spread =
          spread_of_candidates(test_platform().catalog(problem_.facing(direction), device_.info()), more);
      for (const Candidate& candidate : spread) pool_.start(candidate.plan, {});
    }
    if (candidates[1].empty()) return run_forward_only(candidates[0]);
    // Partners rotate, so that every format of saved state meets many backward passes.
    const std::size_t count = std::max(candidates[0].size(), candidates[1].size());
    for (std::size_t i = 0; i < count && !testing::Test::HasFailure(); ++i) {
      const Candidate& first = candidates[0][i % candidates[0].size()];
      const Candidate& second = candidates[1][i % candidates[1].size()];
      SCOPED_TRACE(first.config.text() + " then " + second.config.text());
      const Loaded forward = pool_.load(first.plan, {}), backward = pool_.load(second.plan, {});
      ASSERT_EQ(fixture_.verify(&forward, &backward), "");
      check_repeats(forward, Direction::forward);
      if (i < candidates[1].size()) check_backward(backward);
      if (i < candidates[0].size()) check_forward(forward);
    }
  }

 private:
  void run_forward_only(const std::vector<Candidate>& candidates) {
    for (const Candidate& candidate : candidates) {
      SCOPED_TRACE(candidate.config.text());
      const Loaded forward = pool_.load(candidate.plan, {});
      ASSERT_EQ(fixture_.verify(&forward, nullptr), "");
      check_forward(forward);
    }
  }

  /// Gives the launch an empty batch.
  void empty(const Plan& plan, Launch& launch) const {
    launch.args->rows = 0;
    for (const auto& set_scalar : problem_.op->batch_inputs(problem_, {}, Workshop::on_host()).scalars)
      set_scalar(*launch.args);
    fixture_.bind(plan, *launch.args);
  }

  void check_backward(const Loaded& backward) {
    Launch launch = fixture_.launch(backward, 0);
    launch.args->accumulate = 1;
    if (problem_.op->declared.accumulates) {
      EXPECT_EQ(fixture_.run_and_compare(backward.plan, launch, Direction::backward, 2), "")
          << "accumulating";
    }
    check_repeats(backward, Direction::backward);
    check_bad_inputs(backward);
    launch.args->accumulate = 0;
    empty(backward.plan, launch);
    fixture_.reset(Direction::backward);
    EXPECT_EQ(fixture_.run_and_compare(backward.plan, launch, Direction::backward, 0), "") << "with no rows";
  }

  void check_repeats(const Loaded& pass, Direction direction) {
    if (problem_.key().find(" deterministic=1") == std::string::npos) return;
    const auto bits = [&] {
      fixture_.restore();
      device_.run({fixture_.launch(pass, 0)});
      return fixture_.digest_of(direction);
    };
    const std::string first = bits();
    for (int run = 1; run < repeats_; ++run) ASSERT_EQ(bits(), first) << "run " << run;
  }

  void check_forward(const Loaded& forward) {
    fixture_.reserve(forward.plan, /*has_saved=*/false);
    Launch launch = fixture_.launch(forward, 0);
    if (forward.plan.kept_bytes == 0) launch.args->saved.data = nullptr;
    fixture_.bind(forward.plan, *launch.args);
    fixture_.reset(Direction::forward);
    EXPECT_EQ(fixture_.run_and_compare(forward.plan, launch, Direction::forward), "") << "saving nothing";
    check_bad_inputs(forward);
    empty(forward.plan, launch);
    device_.run({launch});
  }

  /// It copies each value's low bytes, which come first on every platform that CUDA has.
  void check_bad_inputs(const Loaded& pass) {
    const Launch launch = fixture_.launch(pass, 0);
    for (const BadInput& bad : bad_inputs_) {
      char* address = elements<char>(bad.field.in(*launch.args)) + bad.position * bad.element_bytes;
      std::int64_t original = 0;
      device_.download(&original, address, bad.element_bytes, nullptr);
      device_.upload(address, &bad.value, bad.element_bytes);
      device_.run({launch});
      device_.upload(address, &original, bad.element_bytes);
      EXPECT_COMPLAINT(raise_if_faulted(*device_.fault()), text("{} {} ", bad.called, bad.value));
    }
  }

  Device& device_;
  int repeats_;
  Problem problem_;
  ActivityLog no_log_;
  CompilePool pool_;
  Fixture fixture_;
  std::vector<BadInput> bad_inputs_;
};

}  // namespace

std::vector<Candidate> spread_of_candidates(const Catalog& catalog, std::size_t more) {
  std::vector<Candidate> spread = catalog.guesses();
  const CatalogSpace space(catalog);
  const Problem& problem = catalog.target().problem;
  Random random(
      static_cast<std::uint64_t>(problem.op->index_shape(problem).value_or(IndexShape{}).table_width),
      static_cast<std::uint64_t>(catalog.target().device.architecture));
  for (std::size_t branch = 0; branch < space.branches().size(); ++branch) {
    if (space.branches()[branch].parameters.empty()) continue;
    std::vector<Point> points = space.sample(branch, 20 * more, random);
    std::set<std::pair<std::size_t, std::uint16_t>> covered;
    const auto news = [&](const Point& point) {
      int count = 0;
      for (std::size_t i = 0; i < point.ranks.size(); ++i)
        count += covered.contains({i, point.ranks[i]}) ? 0 : 1;
      return count;
    };
    for (std::size_t taken = 0; taken < more && !points.empty(); ++taken) {
      const auto best = std::ranges::max_element(points, {}, news);
      for (std::size_t i = 0; i < best->ranks.size(); ++i) covered.emplace(i, best->ranks[i]);
      spread.push_back(catalog.admit(space.config_of(*best)).value());
      points.erase(best);
    }
  }
  return spread;
}

void check_contract(Device& device, const ContractShape& contract, std::size_t more, int repeats) {
  ContractCheck(device, contract, repeats).run(more);
}

}  // namespace sparsesmith
