// Lookups in many tables, whose backward pass may also be the optimizer's step. docs/collections.md has the
// contract.
#include <bit>
#include <numeric>

#include "core/error.hpp"
#include "kernels/embedding/embedding_collection/batches.hpp"
#include "kernels/embedding/embedding_collection/reference.hpp"
#include "kernels/embedding/lookup/lookup_operation.hpp"

namespace sparsesmith {
namespace {

using ShapesPointer = const CollectionShapes*;

std::vector<Option> collection_options() {
  using P = CollectionProblem;
  return {
      Option::text(
          "collection", &P::collection, +[](const ShapesPointer& shapes) { return shapes->text(); },
          +[](std::string_view list) { return &CollectionShapes::parse(list); })
          .implying_operation()
          .with_help("The tables of embedding-collection, as [COUNTx]ROWSxWIDTH[/FEATURES],..."),
      Option::count("bag_length", &P::bag_length, 1, largest_max_active)
          .by_default("1")
          .with_help("The mean length of a collection's bags (default: 1)"),
      pooling_option(&P::pooling).by_default("sum"),
      Option::word("optimizer", &P::rule, {"none", "sgd", "adagrad", "rowwise_adagrad", "adam", "frozen"})
          .with_help("Of a collection: none (default, for a dense gradient), sgd, adagrad, rowwise_adagrad, "
                     "adam or frozen"),
      dtype_option(),
      Option::flag("float_output", &P::float_output).with_help("A 16-bit collection has a float32 output"),
      index_option(&P::index_type, IndexType::int64),
      Option::flag("values", &P::values).with_help("Each index has a value"),
      Option::flag("values_gradient", &P::values_gradient).with_help("Per-sample weights get a gradient"),
      Option::count("vector", &P::vector, 1, 8).by_default("8")};
}

class EmbeddingCollection final : public OperationOf<CollectionProblem> {
 public:
  EmbeddingCollection()
      : OperationOf({.name = "embedding-collection",
                     .options = collection_options(),
                     .args = ARGS_TYPE(CollectionArgs, "kernels/embedding/embedding_collection/args.h"),
                     .items = "samples"}) {}

  void normalise(CollectionProblem& problem) const override {
    const CollectionShapes& shapes = problem.shapes();
    require(
        problem.pools() || shapes.widest == shapes.common_divisor,
        "without pooling all tables must have one width, but the widest has {} columns and another has fewer",
        shapes.widest);
    require(problem.pools() || !problem.values, "per-sample weights need a pooling, sum or mean");
    require(problem.values || !problem.values_gradient, "{} has no per-sample weights to differentiate",
            name());
    problem.bag_length =
        problem.pools() ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(problem.bag_length))) : 1;
    problem.float_output = problem.float_output && problem.dtype != DataType::float32;
    problem.vector = static_cast<int>(
        std::gcd(std::gcd(problem.vector, 16 / problem.element_bytes()), shapes.common_divisor));
  }

  bool has_backward(const CollectionProblem& problem) const override {
    return problem.rule != RowRule::frozen || problem.values_gradient;
  }

  Example example(const CollectionProblem& problem, const IndexRows& samples,
                  ExampleOptions options) const override {
    return collection_example(problem, samples, options);
  }

  Inputs batch_inputs(const Problem& problem, const IndexRows& samples, Workshop&) const override {
    return collection_indices(problem.as<CollectionProblem>(), samples);
  }

  /// The floor has the output or its gradient once, and each distinct row, which an update reads and writes
  /// with its state. It takes every table to have the mean width, and leaves out clearing a dense gradient.
  BytesMoved bytes_moved(const CollectionProblem& problem, const BatchFacts& batch,
                         std::string_view) const override {
    const auto width = static_cast<double>(problem.shapes().usual_width());
    const double entries = batch.items * batch.mean_row_length;
    const double outputs =
        problem.pools() ? batch.items * static_cast<double>(problem.shapes().features) : entries;
    const int states = problem.rule == RowRule::adam ? 2 : problem.rule == RowRule::adagrad ? 1 : 0;
    const bool updates = problem.direction == Direction::backward && is_optimizer(problem.rule);
    const double distinct = batch.distinct_indices * width *
                            (updates ? 2 * (problem.element_bytes() + 4 * states) : problem.element_bytes());
    const double useful = entries * width * problem.element_bytes() + (updates ? distinct : 0);
    return {useful, useful, outputs * width * element::bytes(problem.out_type()) + distinct};
  }

  std::string describe(const Problem& any_problem, std::int64_t batch) const override {
    const auto problem = any_problem.as<CollectionProblem>();
    const CollectionShapes& shapes = problem.shapes();
    std::string words = text("{} tables={} rows={} width={}{}", name(), shapes.tables.size(), shapes.rows,
                             shapes.widest == shapes.common_divisor ? "" : "up-to-", shapes.widest);
    for (const Option& option : declared.options) {
      const std::string value = option.get(&any_problem);
      if (option.name != "collection" && option.name != "vector" && value != option.default_value)
        words += text(" {}={}", option.name, value);
    }
    return text("{} batch={}", words, batch);
  }

  OptionValues complete(const Request& request) const override {
    OptionValues values = Operation::complete(request);
    if (values.contains("values_gradient")) values.emplace("values", "1");
    if (request.sample && (!values.contains("pooling") || values["pooling"] != "none"))
      values.emplace("bag_length", std::to_string(request.sample->mean_row));
    return values;
  }

  std::optional<IndexShape> index_shape(const Problem& any_problem) const override {
    const auto problem = any_problem.as<CollectionProblem>();
    const std::vector<std::int64_t> ranges = feature_ranges(problem);
    return IndexShape{IndexLayout::lists,
                      std::reduce(ranges.begin(), ranges.end()),
                      problem.shapes().widest,
                      problem.shapes().features * (problem.pools() ? problem.bag_length : 1),
                      true,
                      largest_entries,
                      ranges};
  }

  std::optional<SampleUse> sample_use(const Request&) const override {
    return SampleUse{.layout = IndexLayout::lists, .row_length = 1};
  }

  IndexRows arrange_sample(const Problem& problem, IndexRows bags) const override {
    return samples_of(problem.as<CollectionProblem>(), {{bags.entries().begin(), bags.entries().end()},
                                                        {bags.starts().begin(), bags.starts().end()}});
  }

  std::optional<IndexRows> capture(Device& device, const Problem& any_problem, const Args& any_args,
                                   void* stream) const override {
    const auto problem = any_problem.as<CollectionProblem>();
    const auto& args = args_as<CollectionArgs>(any_args);
    const FlatBatch batch{
        download_integers(device, problem.index_type, args.indices.data, args.entries, stream),
        download_integers(device, problem.index_type, args.offsets.data,
                          std::int64_t{args.features} * args.samples + 1, stream)};
    if (batch.offsets.back() == 0) return std::nullopt;
    try {
      return samples_of(problem, batch);
    } catch (const Error&) {
      return std::nullopt;  // The launch reports the bad index or offset.
    }
  }

  const void* batch_in(const Args& args) const override { return args_as<CollectionArgs>(args).indices.data; }

  ContractCases contract_cases() const override {
    return {
        .small = {{"collection_adam",
                   "collection=40x8,3x20/2,0x4,700x12 bag_length=2 optimizer=adam values=1 values_gradient=1",
                   21, 4},
                  {"collection_hot_rowwise",
                   "collection=2x1x70 pooling=mean bag_length=8 optimizer=rowwise_adagrad dtype=bfloat16 "
                   "index=int32",
                   42},
                  {"collection_rows",
                   "collection=3x8,400000x8 pooling=none optimizer=sgd dtype=float16 float_output=1", 300}},
        .large = {
            {"collection_many", "collection=1460x64,3x64,10131227x64,20x305x64,7046547x64/2 optimizer=sgd",
             8200},
            {"collection_huge", "collection=2000000000x4,9x4,2000000000x4 bag_length=4 optimizer=adagrad",
             3000},
            {"collection_wide_rowwise",
             "collection=50x1031,9000x3 bag_length=16 optimizer=rowwise_adagrad values=1", 200, 1},
            {"collection_one_row", "collection=1x128 pooling=none optimizer=adam dtype=bfloat16", 70000},
            {"collection_gradient",
             "collection=900x264,20x16 pooling=mean bag_length=32 dtype=float16 values=1 values_gradient=1",
             130, 8},
            {"collection_long_bags",
             "collection=90x140,500x8 pooling=mean bag_length=8192 optimizer=sgd values=1", 9},
            {"collection_frozen", "collection=2x90x6 optimizer=frozen values=1 values_gradient=1 index=int32",
             70},
            {"collection_all_empty", "collection=2x9x8 pooling=mean optimizer=adam", 6, 0, true}}};
  }
};

}  // namespace

DEFINE_OPERATION(EmbeddingCollection, embedding_collection)

}  // namespace sparsesmith
