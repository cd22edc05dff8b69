#include "kernels/embedding/embedding_collection/planning.hpp"
#include "kernels/embedding/embedding_collection/row_rules.h"

namespace sparsesmith {
namespace {

constexpr const char* preparing = "kernels/embedding/embedding_collection/sorted_update/preparing.cuh";
constexpr const char* sorting = "kernels/embedding/embedding_collection/sorted_update/sorting.cuh";
constexpr const char* updating = "kernels/embedding/embedding_collection/sorted_update/kernel.cuh";
constexpr int usual_threads = 256, fold = 16;

/// The sums and the optimizer's state are float32, so a lane moves no more than four elements at once.
int vector_of(const CollectionProblem& problem) {
  return std::min(problem.vector, 4);
}

/// The vectors that a lane holds for each entry in flight and each chunk.
int held_vectors(const CollectionProblem& problem) {
  return problem.rule == RowRule::adam ? 4 : problem.rule == RowRule::adagrad ? 3 : 2;
}

RadixPlan sort_of(const CollectionProblem& problem) {
  return {problem, problem.entries_per_row(), problem.shapes().rows};
}

/// A problem knows only the mean length of its bags, so the default must also bear a batch that lies nearly
/// all in one table.
bool suits_block_sort(const CollectionProblem& problem) {
  const std::int64_t features = std::ranges::max(problem.shapes().tables, {}, &TableShape::features).features;
  return features * problem.most_rows() * problem.bag_length <= block_sort_entries &&
         problem.most_entries() <= std::int64_t{32} * block_sort_entries;
}

void add_preparation(Plan& plan, const CollectionTarget& target, const Config& config) {
  const CollectionProblem& problem = target.problem;
  const std::int64_t per_row = problem.entries_per_row();
  const auto kernel = [&](const char* name, const Constants& more) {
    return collection_kernel(problem, name, preparing, usual_threads, more);
  };
  if (problem.values) plan.reserve(ARGS_FIELD(LookupArgs, entry_rows), {0, 4 * per_row});
  if (is_optimizer(problem.rule))
    plan.reserve(ARGS_FIELD(CollectionArgs, step_scalars), {sizeof(StepScalars)});
  Step& keying = plan.steps.emplace_back(Step{kernel("key_entries", {}), per_span(per_row, usual_threads)});
  keying.kernel.members = {
      {"pairs", (config.is("sort", "tables") ? block_sort_input : sort_of(problem).input()).name}};
  keying.blocks.least_groups = 1;  // An empty batch is a step too.
  if (problem.values_gradient) {
    const int lanes = std::min(32, covering_power_of_two(problem.shapes().usual_width() / problem.vector));
    plan.steps.push_back({kernel("differentiate_values", {{"lanes", lanes}, {"vector", problem.vector}}),
                          per_span(per_row, usual_threads / lanes)});
  }
  if (problem.rule == RowRule::store)
    plan.steps.push_back({kernel("clear_dense_gradients", {{"vector", problem.vector}}),
                          {std::int64_t{32} * target.device.processors}});
}

void add_update(Plan& plan, const CollectionProblem& problem, const Config& config) {
  const std::int64_t per_row = problem.entries_per_row(), share = config.number("share"),
                     lanes = config.number("lanes");
  const std::int64_t row_bytes = 4 * problem.shapes().widest;
  plan.reserve(ARGS_FIELD(LookupArgs, split_sums), per_span(per_row, share, 2 * row_bytes));
  plan.reserve(ARGS_FIELD(CollectionArgs, folded_sums), per_span(per_row, share * fold, row_bytes));
  const Constants shared =
      numbers_of(config, {"lanes", "chunks", "share"}) +
      Constants{{"vector", vector_of(problem)}, {"widest", problem.shapes().widest}, {"fold", fold}};
  const auto step = [&](const char* name, int threads, std::int64_t shares, const Constants& more = {}) {
    return Step{collection_kernel(problem, name, updating, threads, shared + more),
                per_span(per_row, threads / lanes * shares * share)};
  };
  Step update = step("update_shares", config.number("threads"), 1,
                     numbers_of(config, {"in_flight"}) + Constants{{"rereads", problem.bag_length > 1}});
  constexpr std::int64_t staged_bytes = 24;  // A Term and a TargetRow.
  update.shared_bytes = config.number("threads") / lanes * (share + 1) * staged_bytes;
  update.traffic = row_traffic(problem, config, vector_of(problem) * held_vectors(problem));
  plan.steps.insert(plan.steps.end(),
                    {update, step("fold_heads", 64, fold), step("finish_segments", 128, 1)});
}

class SortedUpdate : public FamilyOf<CollectionProblem> {
 public:
  bool supports(const CollectionTarget& target) const override {
    return is_gpu_pass(target, Direction::backward);
  }
  int priority(const CollectionTarget&) const override { return 10; }

  Space space(const CollectionTarget& target) const override {
    const CollectionProblem& problem = target.problem;
    Space space;
    if (problem.rule == RowRule::frozen) return space;
    add_group_choices(space, problem, vector_of(problem));
    space.choices("sort", {"batch", "tables"}, Level::fusion);
    space.numbers("share", powers_of_two(8, 256))
        .numbers("in_flight", {1, 2, 4, 8})
        .numbers("threads", powers_of_two(32, 256), Level::fine)
        .numbers("tile", RadixPlan::tiles(), Level::fine);
    space.restriction = [held = held_vectors(problem)](const Config& config) {
      return config.number("in_flight") * config.number("chunks") * held <= 32;
    };
    return space;
  }

  Config guess(const CollectionTarget& target) const override {
    const CollectionProblem& problem = target.problem;
    const int vectors = covering_power_of_two(problem.shapes().usual_width() / vector_of(problem));
    const int lanes = std::clamp(vectors, 2, 32), chunks = vectors > 32 ? 2 : 1;
    // Long shares leave few partial sums, but the groups must still fill the GPU.
    const std::int64_t share =
        problem.most_entries() * lanes / (std::int64_t{1024} * target.device.processors);
    return Config(name())
        .set("sort", suits_block_sort(problem) ? "tables" : "batch")
        .set("lanes", lanes)
        .set("chunks", chunks)
        .set("share", covering_power_of_two(std::clamp<std::int64_t>(share, 8, std::min(64, 4 * lanes))))
        .set("in_flight", (held_vectors(problem) > 2 ? 2 : 4) / chunks)
        .set("threads", 128)
        .set("tile", sort_of(problem).usual_tile());
  }

  Plan plan(const CollectionTarget& target, const Config& config) const override {
    const CollectionProblem& problem = target.problem;
    Plan plan;
    add_preparation(plan, target, config);
    if (problem.rule == RowRule::frozen) return plan;
    if (config.is("sort", "tables")) {
      add_block_sort(plan, target.device,
                     collection_kernel(problem, "sort_tables", sorting, block_sort_threads),
                     problem.shapes().features, problem.entries_per_row());
    } else {
      sort_of(problem).add_to(plan, config.number("tile"));
    }
    add_update(plan, problem, config);
    return plan;
  }
};

}  // namespace

DEFINE_FAMILY(SortedUpdate, sorted_update)

}  // namespace sparsesmith
