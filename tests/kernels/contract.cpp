#include "tests/kernels/contract.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "kernels/embedding/slots.h"
#include "kernels/registry.hpp"
#include "tests/support/devices.hpp"
#include "tuner/compile_pool.hpp"
#include "tuner/search_space.hpp"

namespace sparsesmith {
namespace {

class ContractCheck {
 public:
  ContractCheck(Device& device, const ContractCase& contract, int repeats)
      : device_(device),
        repeats_(repeats),
        problem_(contract.problem),
        pool_(device, usable_cores(), no_log_),
        fixture_(device, operation_of(problem_.op), problem_, {contract.indices()},
                 {.seed = 7, .row_gap = contract.row_gap, .awkward = contract.awkward}) {}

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
      if (problem_.deterministic) check_repeats(forward);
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

  void check_backward(const Loaded& backward) {
    Launch launch = fixture_.launch(backward, 0);
    const int entries = launch.args.entries;
    launch.args.accumulate = 1;
    if (!problem_.is_composed() && !problem_.is_embedding()) {
      EXPECT_EQ(fixture_.run_and_compare(backward.plan, launch, Direction::backward, 2), "")
          << "accumulating";
    }
    if (problem_.deterministic) check_repeats(backward);
    check_bad_indices(backward);
    launch.args.accumulate = 0;
    launch.args.rows = launch.args.entries = 0;
    fixture_.bind(backward.plan, launch.args);
    if (problem_.embedding.gradient == TableGradient::sparse) return expect_no_sparse_rows(launch);
    // With no entries there is no weight to differentiate, so this output is left as it is.
    if (problem_.embedding.values_gradient) device_.fill(launch.args.data[slot::grad_values], 0, entries);
    EXPECT_EQ(fixture_.run_and_compare(backward.plan, launch, Direction::backward, 0), "") << "with no rows";
  }

  void expect_no_sparse_rows(const Launch& launch) {
    fixture_.poison(Direction::backward);
    device_.run({launch});
    std::int64_t count = -1;
    device_.download(&count, launch.args.data[slot::grad_row_count], sizeof count, nullptr);
    EXPECT_EQ(count, 0) << "with no rows";
  }

  void check_repeats(const Loaded& pass) {
    const Launch launch = fixture_.launch(pass, 0);
    const auto bits = [&] {
      device_.run({launch});
      std::string all;
      const std::int64_t positions = launch.args.rows / problem_.views();
      for (const auto& [slot, rows] :
           {std::pair<int, std::int64_t>{slot::out, positions},
            {slot::grad_bias, problem_.bias ? 1 : 0},
            {slot::grad_weight, problem_.is_composed() ? problem_.parts[0].rows : problem_.inputs}}) {
        std::string bytes(static_cast<std::size_t>(rows * launch.args.pitch[slot]), '\0');
        if (rows > 0) device_.download(bytes.data(), launch.args.data[slot], std::ssize(bytes), nullptr);
        all += bytes;
      }
      return digest(all);
    };
    const std::string first = bits();
    for (int run = 1; run < repeats_; ++run) ASSERT_EQ(bits(), first) << "run " << run;
  }

  void check_forward(const Loaded& forward) {
    fixture_.reserve(forward.plan, /*has_saved=*/false);
    Launch launch = fixture_.launch(forward, 0);
    if (forward.plan.kept_bytes == 0) launch.args.data[slot::saved] = nullptr;
    fixture_.bind(forward.plan, launch.args);
    fixture_.poison(Direction::forward);
    EXPECT_EQ(fixture_.run_and_compare(forward.plan, launch, Direction::forward), "") << "saving nothing";
    check_bad_indices(forward);
    launch.args.rows = launch.args.entries = 0;
    device_.run({launch});
  }

  void check_bad_indices(const Loaded& pass) {
    if (problem_.max_active == 0) return;
    const Launch launch = fixture_.launch(pass, 0);
    if (problem_.is_embedding() && problem_.index_type == IndexType::int64)
      return check_bad_lookups<std::int64_t>(launch);
    if (problem_.is_embedding()) return check_bad_lookups<std::int32_t>(launch);
    const std::int64_t last = launch.args.rows / problem_.views() - 1;
    const int slot = problem_.views() == 2 ? slot::second_indices : slot::indices;
    if (problem_.index_type == IndexType::int64) {
      // Its low half would be a valid index.
      expect_reported<std::int64_t>(launch, slot, last * problem_.max_active, std::int64_t{1} << 32);
    } else {
      expect_reported<std::int32_t>(launch, slot, 0, static_cast<std::int32_t>(problem_.inputs));
      expect_reported<std::int32_t>(launch, slot, last * problem_.max_active,
                                    std::numeric_limits<std::int32_t>::max());
    }
    if (problem_.psqt == 0) return;
    expect_reported<std::int64_t>(launch, slot::psqt_indices, last, problem_.psqt);
    expect_reported<std::int64_t>(launch, slot::psqt_indices, 0, -1);
  }

  template <class Index>
  void check_bad_lookups(const Launch& launch) {
    // For int64, its low half would be valid.
    const Index far = std::numeric_limits<Index>::max() / 2 + 1;
    if (launch.args.entries > 0) {
      for (const Index bad : {static_cast<Index>(problem_.inputs), far})
        expect_reported(launch, slot::indices, 0, bad);
      if (problem_.embedding.pooling != Pooling::none) expect_reported<Index>(launch, slot::indices, 0, -1);
    }
    if (!problem_.embedding.offsets) return;
    expect_reported<Index>(launch, slot::offsets, 0, 1, "offset");
    for (const Index bad : {Index{-1}, static_cast<Index>(launch.args.entries + 1), far})
      expect_reported(launch, slot::offsets, launch.args.rows / 2, bad, "offset");
  }

  template <class Index>
  void expect_reported(const Launch& launch, int slot, std::int64_t position, Index bad,
                       const char* kind = "index") {
    Index* address = launch.args.get<Index>(slot) + position;
    Index original = 0;
    device_.download(&original, address, sizeof original, nullptr);
    device_.upload(address, &bad, sizeof bad);
    device_.run({launch});
    device_.upload(address, &original, sizeof original);
    try {
      raise_if_faulted(*device_.fault());
      ADD_FAILURE() << kind << " " << bad << " went unreported";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(text("{} {} ", kind, bad)), std::string::npos) << error.what();
    }
  }

  Device& device_;
  int repeats_;
  Problem problem_;
  ActivityLog no_log_;
  CompilePool pool_;
  Fixture fixture_;
};

}  // namespace

std::vector<Candidate> spread_of_candidates(const Catalog& catalog, std::size_t more) {
  std::vector<Candidate> spread = catalog.guesses();
  const CatalogSpace space(catalog);
  Random random(static_cast<std::uint64_t>(catalog.target().problem.width),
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

void check_contract(Device& device, const ContractCase& contract, std::size_t more, int repeats) {
  ContractCheck(device, contract, repeats).run(more);
}

}  // namespace sparsesmith
