// The adapter of embedding collections.
#include <numeric>

#include "api/call_builder.hpp"
#include "kernels/embedding/embedding_collection/problem.hpp"
#include "sparsesmith/collection.h"

namespace sparsesmith {
namespace {

static_assert(sizeof(Feature) == SPARSESMITH_DIRECTORY_BYTES_PER_FEATURE &&
              sizeof(RowSettings) == sizeof(sparsesmith_row_settings));
static_assert(static_cast<int>(RowRule::adam) == SPARSESMITH_ROWS_ADAM &&
              static_cast<int>(RowRule::frozen) == SPARSESMITH_ROWS_FROZEN);

using CollectionBuilder = CallBuilder<CollectionProblem, CollectionArgs>;

const CollectionShapes& shapes_of(const sparsesmith_collection_table* tables, std::int64_t count) {
  require(tables != nullptr && count >= 1,
          "tables is NULL or table_count is below 1; a collection needs a table");
  return CollectionShapes::of(static_cast<std::size_t>(count), [tables](std::size_t i) {
    return TableShape{tables[i].rows, tables[i].width, tables[i].features == 0 ? 1 : tables[i].features};
  });
}

/// Lowers the problem's vector until its elements, in so many bytes each, suit an address or a stride.
void fit_vector(CollectionProblem& problem, std::uintptr_t address, int element_bytes) {
  while (problem.vector > 1 &&
         address % static_cast<unsigned>(std::min(16, problem.vector * element_bytes)) != 0)
    problem.vector /= 2;
}

/// Checks the tables' pointers. The kernels find them in the directory.
void add_tables(CollectionBuilder& builder, const sparsesmith_embedding_collection_args& a) {
  CollectionProblem& problem = builder.problem;
  Tensor checked{};
  for (const sparsesmith_collection_table& table :
       std::span(a.tables, static_cast<std::size_t>(a.table_count))) {
    const bool is_trained = table.is_frozen == 0 && table.rows > 0,
               needs_state = is_trained && !builder.is_forward();
    builder.add_typed(checked, "a table's weight", table.weight, table.rows > 0);
    builder.add_array(checked, "a table's moment", table.moment, sizeof(float),
                      needs_state && problem.rule == RowRule::adam);
    builder.add_array(checked, "a table's variance", table.variance, sizeof(float),
                      needs_state && has_variances(problem.rule));
    const float* variance = problem.rule == RowRule::rowwise_adagrad ? nullptr : table.variance;
    fit_vector(problem, reinterpret_cast<std::uintptr_t>(table.weight), problem.element_bytes());
    fit_vector(problem,
               reinterpret_cast<std::uintptr_t>(table.moment) | reinterpret_cast<std::uintptr_t>(variance),
               sizeof(float));
    if (is_trained) builder.args.gradient_elements += table.rows * table.width;
  }
  builder.add_array(builder.args.directory, "directory", a.directory, alignof(Feature), true);
}

void add_output(CollectionBuilder& builder, Tensor& tensor, const char* name, const void* pointer,
                std::int64_t stride) {
  CollectionProblem& problem = builder.problem;
  const int bytes = element::bytes(problem.out_type());
  builder.add_rows(tensor, name, pointer, bytes,
                   problem.pools() ? problem.shapes().columns : problem.shapes().widest, stride,
                   builder.has_rows());
  fit_vector(problem, reinterpret_cast<std::uintptr_t>(pointer) | tensor.pitch, bytes);
}

void add_gradients(CollectionBuilder& builder, const sparsesmith_embedding_collection_args& a) {
  CollectionProblem& problem = builder.problem;
  CollectionArgs& args = builder.args;
  require(problem.rule != RowRule::frozen || problem.values_gradient,
          "the tables are frozen and weights_gradient is 0, so there is no backward pass");
  add_output(builder, args.grad_out, "grad_out", a.grad_out, a.grad_out_stride);
  builder.add_array(args.grad_out_rows, "grad_out_rows", static_cast<const void*>(a.grad_out_rows),
                    sizeof(void*), false);
  builder.add_array(args.gradient_scales, "gradient_scales", a.gradient_scales, sizeof(float), false);
  builder.add_array(args.grad_values, "grad_per_sample_weights", a.grad_per_sample_weights, sizeof(float),
                    problem.values_gradient && args.entries > 0);
  builder.add_typed(args.grad_weight, "grad_weight", a.grad_weight,
                    problem.rule == RowRule::store && args.gradient_elements > 0);
  fit_vector(problem, reinterpret_cast<std::uintptr_t>(a.grad_weight), problem.element_bytes());
  builder.add_array(args.settings, "settings", a.settings, sizeof(double), is_optimizer(problem.rule));
  builder.add_array(args.step, "step", a.step, sizeof(std::int64_t), is_optimizer(problem.rule));
  builder.add_array(args.seed, "seed", a.seed, sizeof(std::int64_t), is_optimizer(problem.rule));
}

}  // namespace

auto make_call(sparsesmith_embedding_collection_args a, Direction direction, Purpose purpose) {
  a.deterministic = 0;
  CollectionBuilder builder(a, embedding_collection_operation(), direction, purpose);
  require(a.pooling >= SPARSESMITH_NO_POOLING && a.pooling <= SPARSESMITH_MEAN,
          "pooling is {}; use SPARSESMITH_NO_POOLING, SPARSESMITH_SUM or SPARSESMITH_MEAN", a.pooling);
  require(a.optimizer >= SPARSESMITH_ROWS_GRADIENT && a.optimizer <= SPARSESMITH_ROWS_FROZEN,
          "optimizer is {}; use one of the SPARSESMITH_ROWS_ values", a.optimizer);
  require(a.entries >= 0 && a.entries <= largest_entries, "entries is {}; it must be from 0 to {}", a.entries,
          largest_entries);
  CollectionProblem& problem = builder.problem;
  CollectionArgs& args = builder.args;
  problem.collection = &shapes_of(a.tables, a.table_count);
  const std::int64_t features = problem.shapes().features;
  require(a.samples >= 0 && a.samples <= largest_entries / features,
          "samples is {}; with {} features it must be from 0 to {}", a.samples, features,
          largest_entries / features);
  problem.pooling = static_cast<Pooling>(a.pooling);
  problem.rule = static_cast<RowRule>(a.optimizer);
  problem.values = a.per_sample_weights != nullptr;
  // A batch with no entries may have no address for its weights.
  problem.values_gradient = a.weights_gradient != 0;
  problem.values = problem.values || (problem.values_gradient && a.entries == 0);
  problem.float_output = a.float_output != 0;
  const std::int64_t entries = problem.pools() && a.samples == 0 ? 0 : a.entries;
  if (problem.pools() && entries > 0)
    problem.bag_length = static_cast<int>(ceil_div(entries, features * a.samples));
  builder.validate(problem.pools() ? a.samples : ceil_div(entries, features));
  args.features = static_cast<int>(features);
  args.samples = static_cast<int>(a.samples);
  args.entries = static_cast<int>(entries);
  add_tables(builder, a);
  builder.add_array(args.indices, "indices", a.indices, problem.index_bytes(), entries > 0);
  builder.add_array(args.offsets, "offsets", a.offsets, problem.index_bytes(), true);
  builder.add_array(args.values, "per_sample_weights", a.per_sample_weights, sizeof(float), false);
  // A sample is taken only from a call that has both arrays.
  if (a.offsets == nullptr) args.indices.data = nullptr;
  if (builder.is_forward()) {
    add_output(builder, args.out, "out", a.out, a.out_stride);
    builder.add_array(args.batch_copy, "batch_copy", a.batch_copy, problem.index_bytes(), false);
  } else {
    add_gradients(builder, a);
  }
  return builder.finish();
}

}  // namespace sparsesmith

SPARSESMITH_DEFINE_OPERATION(embedding_collection)

sparsesmith_status sparsesmith_collection_directory(const sparsesmith_collection_table* tables,
                                                    int64_t table_count, void* directory, int64_t bytes) {
  using namespace sparsesmith;
  return guarded([&] {
    const std::vector<Feature> features =
        shapes_of(tables, table_count).directory([&](std::size_t table, Feature& feature) {
          feature.weight = reinterpret_cast<std::uintptr_t>(tables[table].weight);
          feature.moment = reinterpret_cast<std::uintptr_t>(tables[table].moment);
          feature.variance = reinterpret_cast<std::uintptr_t>(tables[table].variance);
          feature.is_frozen = tables[table].is_frozen != 0 ? 1 : 0;
        });
    const std::size_t needed = features.size() * sizeof(Feature);
    require(directory != nullptr && std::cmp_greater_equal(bytes, needed),
            "the directory has {} bytes, but {} features take {}", directory == nullptr ? 0 : bytes,
            features.size(), needed);
    std::memcpy(directory, features.data(), needed);
  });
}
