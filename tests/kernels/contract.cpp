#include "tests/kernels/contract.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "kernels/common/slots.h"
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
    for (const Direction direction : both_directions) {
      auto& spread = candidates[static_cast<int>(direction)];
      spread =
          spread_of_candidates(test_platform().catalog(problem_.facing(direction), device_.info()), more);
      for (const Candidate& candidate : spread) pool_.start(candidate.plan, {});
    }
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
  void check_backward(const Loaded& backward) {
    Launch launch = fixture_.launch(backward, 0);
    launch.args.accumulate = 1;
    if (!problem_.is_composed()) {
      EXPECT_EQ(fixture_.run_and_compare(backward.plan, launch, Direction::backward, 2), "")
          << "accumulating";
    }
    if (problem_.deterministic) check_repeats(backward);
    check_bad_indices(backward);
    launch.args.accumulate = 0;
    launch.args.rows = 0;
    backward.plan.bind(launch.args, launch.args.scratch[0]);
    EXPECT_EQ(fixture_.run_and_compare(backward.plan, launch, Direction::backward, 0), "") << "with no rows";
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
    Launch launch = fixture_.launch(forward, 0);
    const Buffer workspace = device_.allocate(forward.plan.workspace_bytes(launch.args.rows, false));
    launch.args.data[slot::saved] = nullptr;
    forward.plan.bind(launch.args, workspace.get());
    fixture_.poison(Direction::forward);
    EXPECT_EQ(fixture_.run_and_compare(forward.plan, launch, Direction::forward), "") << "saving nothing";
    check_bad_indices(forward);
    launch.args.rows = 0;
    device_.run({launch});
  }

  void check_bad_indices(const Loaded& pass) {
    if (problem_.max_active == 0) return;
    const Launch launch = fixture_.launch(pass, 0);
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
  void expect_reported(const Launch& launch, int slot, std::int64_t position, Index bad) {
    Index* address = launch.args.get<Index>(slot) + position;
    Index original = 0;
    device_.download(&original, address, sizeof original, nullptr);
    device_.upload(address, &bad, sizeof bad);
    device_.run({launch});
    device_.upload(address, &original, sizeof original);
    try {
      raise_if_faulted(*device_.fault());
      ADD_FAILURE() << "index " << bad << " went unreported";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(text("index {} ", bad)), std::string::npos) << error.what();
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

IndexRows ContractCase::indices() const {
  Random random(static_cast<std::uint64_t>(problem.width));
  const auto slots = static_cast<std::size_t>(problem.max_active),
             inputs = static_cast<std::size_t>(problem.inputs);
  IndexRows rows;
  for (std::int64_t r = 0; r < batch * problem.views(); ++r) {
    // Full, empty and ragged rows, with hot features, repeats and both ends of the table.
    std::vector<std::int32_t> row(all_padding || r % 7 == 2 ? 0
                                  : r % 7 == 0              ? slots
                                                            : random.below(slots + 1));
    for (std::int32_t& feature : row) {
      const std::size_t kind = random.below(8);
      feature = static_cast<std::int32_t>(
          kind == 0 ? inputs - 1 : random.below(kind < 4 ? std::min<std::size_t>(inputs, 5) : inputs));
    }
    rows.add_row(row);
  }
  return rows;
}

std::vector<ContractCase> contract_cases(bool tiny) {
  using enum Activation;
  using enum DataType;
  constexpr Op fused = Op::double_transformer, composed = Op::composed_transformer;
  std::vector<ContractCase> cases{
      {"width_1", {.activation = relu, .inputs = 3, .width = 1, .max_active = 5}, 9},
      {"width_33_values",
       {.activation = squared_clipped_relu, .values = true, .inputs = 50, .width = 33, .max_active = 33},
       21},
      {"width_136", {.inputs = 300, .width = 136, .max_active = 40}, 70},
      {"off_alignment",
       {.activation = clipped_relu,
        .bias = false,
        .alignment = 4,
        .inputs = 64,
        .width = 64,
        .max_active = 8},
       13,
       3},
      {"strided_int64",
       {.index_type = IndexType::int64, .values = true, .inputs = 31, .width = 42, .max_active = 7},
       67,
       6},
      {"all_padding", {.inputs = 9, .width = 8, .max_active = 4}, 5, 0, true},
      {"fused_l1_32", {.op = fused, .inputs = 40, .width = 40, .psqt = 8, .max_active = 34}, 37, 4},
      {"fused_odd_half",
       {.op = fused, .bias = false, .inputs = 20, .width = 17, .psqt = 3, .max_active = 6},
       5,
       0,
       false,
       true},
      {"float16_values",
       {.dtype = float16,
        .activation = clipped_relu,
        .values = true,
        .inputs = 90,
        .width = 40,
        .max_active = 24},
       70,
       8},
      {"bfloat16_fused_odd",
       {.op = fused, .dtype = bfloat16, .inputs = 30, .width = 15, .psqt = 1, .max_active = 16},
       6},
      {"deterministic",
       {.values = true, .inputs = 90, .width = 36, .max_active = 40, .deterministic = true},
       140},
      {"composed",
       {.op = composed,
        .inputs = 70,
        .width = 56,
        .psqt = 8,
        .max_active = 16,
        .rounding = Rounding::binary,
        .parts = {{{30}, {8}, {32, 5}}}},
       35,
       0,
       false,
       true},
  };
  if (!tiny) {
    cases.insert(
        cases.end(),
        {
            {"no_slots", {.inputs = 4, .width = 12, .max_active = 0}, 3},
            {"width_520",
             {.activation = clipped_relu, .inputs = 2000, .width = 520, .max_active = 288},
             700,
             8},
            {"width_1031", {.values = true, .inputs = 768, .width = 1031, .max_active = 32}, 300},
            {"width_3080", {.inputs = 500, .width = 3080, .max_active = 32}, 130},
            {"many_tiles", {.inputs = 88944, .width = 40, .max_active = 64}, 4100},
            {"fused_many_tiles",
             {.op = fused, .inputs = 3000, .width = 136, .psqt = 8, .max_active = 100},
             2050},
            {"fused_mixed_sides",
             {.op = fused, .inputs = 3000, .width = 264, .psqt = 8, .max_active = 40},
             300,
             0,
             false,
             true},
            {"bfloat16_many_tiles",
             {.dtype = bfloat16, .inputs = 5000, .width = 264, .max_active = 64},
             4100},
            {"float16_fused",
             {.op = fused, .dtype = float16, .inputs = 900, .width = 264, .psqt = 8, .max_active = 64},
             1100},
            {"deterministic_many_tiles",
             {.inputs = 5000, .width = 136, .max_active = 64, .deterministic = true},
             4100},
            {"deterministic_composed",
             {.op = composed,
              .inputs = 3000,
              .width = 264,
              .psqt = 8,
              .max_active = 100,
              .deterministic = true,
              .rounding = Rounding::binary,
              .parts = {{{1400, 7}, {64}, {1536, 768}}}},
             1100},
            {"composed_unrounded",
             {.op = composed,
              .bias = false,
              .inputs = 61,
              .width = 37,
              .psqt = 3,
              .max_active = 9,
              .parts = {{{20, 20}, {1}, {9, 2}, {31}}}},
             50},
        });
    for (const std::int64_t l1 : {1024, 1536, 2048, 2062, 3072}) {
      cases.push_back({text("fused_l1_{}", l1),
                       {.op = fused, .inputs = 100, .width = l1 + 8, .psqt = 8, .max_active = 32},
                       5});
    }
  }
  // The fused layer's shapes again, with positions whose `us` and `them` are not 0 and 1.
  for (ContractCase contract : std::vector(cases)) {
    if (contract.problem.op != fused || contract.problem.dtype != float32 || contract.awkward) continue;
    contract.name += "_mixed_sides";
    contract.awkward = true;
    cases.push_back(contract);
  }
  for (ContractCase& contract : cases) {
    contract.problem.align_to(
        static_cast<std::uintptr_t>(std::int64_t{contract.row_gap} * contract.problem.element_bytes()));
    contract.problem.settle(contract.batch);
  }
  return cases;
}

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
