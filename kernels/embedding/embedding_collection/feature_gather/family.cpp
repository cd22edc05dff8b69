#include <bit>

#include "kernels/embedding/embedding_collection/planning.hpp"

namespace sparsesmith {
namespace {

constexpr const char* header = "kernels/embedding/embedding_collection/feature_gather/kernel.cuh";

class FeatureGather : public FamilyOf<CollectionProblem> {
 public:
  bool supports(const CollectionTarget& target) const override {
    return is_gpu_pass(target, Direction::forward);
  }
  int priority(const CollectionTarget&) const override { return 10; }

  Space space(const CollectionTarget& target) const override {
    Space space;
    space.numbers("in_flight", {1, 2, 4, 8}).numbers("threads", powers_of_two(64, 512), Level::fine);
    if (!target.problem.pools()) return space.numbers("span", powers_of_two(1, 32));
    add_group_choices(space, target.problem, target.problem.vector);
    space.numbers("bags", {1, 2, 4}).choices("order", {"features", "samples"});
    space.restriction = [vector = target.problem.vector](const Config& config) {
      return config.number("bags") * config.number("in_flight") * config.number("chunks") * vector <= 64;
    };
    return space;
  }

  Config guess(const CollectionTarget& target) const override {
    const CollectionProblem& problem = target.problem;
    const std::int64_t lanes_to_fill =
        std::int64_t{target.device.processors} * target.device.threads_per_processor;
    Config config{name()};
    config.set("threads", 128);
    if (!problem.pools()) {
      const std::int64_t span = std::min(32 * problem.most_entries() / lanes_to_fill,
                                         std::int64_t{128} * problem.vector / problem.shapes().widest);
      return config.set("in_flight", 4)
          .set("span", covering_power_of_two(std::clamp<std::int64_t>(span, 1, 32)));
    }
    // Two chunks a lane leave fewer lanes to read each index, and fewer idle on a narrow table.
    const std::int64_t width = problem.shapes().usual_width();
    const auto vectors = static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(width / problem.vector)));
    const int lanes = std::clamp(vectors / 2, 2, 32);
    const bool has_bags_to_spare =
        problem.most_rows() * problem.shapes().features * lanes > 2 * lanes_to_fill;
    const bool takes_more = has_bags_to_spare && problem.bag_length == 1 && lanes >= 8 &&
                            problem.vector <= 4 && !is_bound_by_memory(target.device);
    // A short row of the output is best written together with its neighbours.
    return config.set("lanes", takes_more ? lanes / 2 : lanes)
        .set("chunks", vectors >= 4 ? 2 : 1)
        .set("in_flight", std::min(4, problem.bag_length))
        .set("bags", takes_more                                     ? 4
                     : has_bags_to_spare && problem.bag_length == 1 ? 2
                                                                    : 1)
        .set("order", width * element::bytes(problem.out_type()) <= 256 ? "samples" : "features");
  }

  Plan plan(const CollectionTarget& target, const Config& config) const override {
    const CollectionProblem& problem = target.problem;
    const int threads = config.number("threads");
    const Constants shared = numbers_of(config, {"in_flight"}) + Constants{{"vector", problem.vector}};
    const Traffic traffic = row_traffic(problem, config, problem.vector);
    if (!problem.pools()) {
      const Constants own = numbers_of(config, {"span"}) + Constants{{"width", problem.shapes().widest}};
      return {
          .steps = {{collection_kernel(problem, "copy_features", header, threads, shared + own),
                     per_span(problem.entries_per_row(), std::int64_t{threads} / 32 * config.number("span")),
                     0, traffic}}};
    }
    // Every launch looks for long bags, so few blocks do unless the usual bag is long too.
    const std::int64_t slices =
                           std::min<std::int64_t>(ceil_div(problem.shapes().widest, 2 * problem.vector), 16),
                       parts = std::clamp<std::int64_t>(problem.bag_length / 16, 4, 256);
    const Constants own = numbers_of(config, {"lanes", "chunks", "bags"}) +
                          Constants{{"feature_major", config.is("order", "features")},
                                    {"long_slices", slices},
                                    {"long_parts", parts}};
    return {.steps = {{collection_kernel(problem, "pool_features", header, threads, shared + own),
                       {slices * parts, problem.shapes().features,
                        std::int64_t{threads} / config.number("lanes") * config.number("bags")},
                       std::int64_t{threads} * (problem.vector + 1) * 4,
                       traffic}}};
  }
};

}  // namespace

DEFINE_FAMILY(FeatureGather, feature_gather)

}  // namespace sparsesmith
