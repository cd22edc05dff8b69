#include "kernels/embedding/embedding_collection/reference.hpp"

#include <cmath>
#include <numeric>

#include "kernels/embedding/embedding_collection/batches.hpp"
#include "kernels/embedding/embedding_collection/exact.h"
#include "kernels/embedding/reference/reference.hpp"

namespace sparsesmith {
namespace {

#define FIELD(member) ARGS_FIELD(CollectionArgs, member)
#define PLAIN_KERNEL(Struct) ARGS_TYPE(Struct, "kernels/embedding/embedding_collection/exact.h")

/// The settings make each term of a rule show even in a bfloat16 weight.
constexpr RowSettings settings{.lr = 0.5, .beta1 = 0.75, .beta2 = 0.9, .eps = 0.125, .weight_decay = 0.25};
constexpr std::int64_t earlier_steps = 2;

Expected from_element(Expected output, std::uint64_t first) {
  if (output.value != nullptr) {
    output.value += first;
    output.tolerance += first;
  }
  return output;
}

class CollectionReference {
 public:
  CollectionReference(const CollectionProblem& problem, const IndexRows& samples, ExampleOptions options)
      : problem_(problem),
        samples_(samples.rows()),
        seed_(options.seed),
        workshop_(options.workshop),
        tables_(problem),
        batch_(folded_batch(problem, tables_, samples)),
        most_entries_(samples_ * problem.entries_per_row()),
        out_columns_(problem.pools() ? problem.shapes().columns : problem.shapes().widest),
        weight_(FIELD(weight), tables_.elements, 1),
        grad_out_(FIELD(grad_out), problem.pools() ? samples_ : most_entries_, out_columns_) {}

  Example make() {
    fill_as(problem_.dtype, weight_, seed_, 1, 0, workshop_);
    fill_as(static_cast<DataType>(problem_.out_type()), grad_out_, seed_, 1, 0, workshop_);
    grad_out_.strided = true;
    grad_out_.typed = !problem_.float_output;
    example_.inputs.tensors = {grad_out_, HostTensor::of<Feature>(FIELD(directory), tables_.directory)};
    example_.inputs.set(FIELD(gradient_elements), tables_.elements);
    if (!is_optimizer(problem_.rule)) example_.inputs.tensors.push_back(weight_);
    list_entries();
    expect_output();
    if (problem_.values_gradient) expect_values_gradient();
    if (problem_.rule != RowRule::frozen) expect_tables();
    return example_;
  }

 private:
  std::int64_t features() const { return problem_.shapes().features; }
  const Feature& feature(std::int64_t number) const { return tables_.directory.data()[number]; }
  std::int64_t first_entry(std::int64_t feature) const { return batch_.offsets.data()[feature * samples_]; }

  void list_entries() {
    const HostTensor values(FIELD(values), problem_.values ? most_entries_ : 0, 1);
    fill_uniform(values, seed_, 2);
    if (problem_.values) example_.inputs.tensors.push_back(values);
    std::vector<std::int64_t> sorted;
    int most_repeats = 0;
    entries_.reserve(batch_.indices.size());
    for (std::int64_t bag = 0; bag < features() * samples_; ++bag) {
      const Feature& own = feature(bag / samples_);
      const std::int64_t begin = batch_.offsets.data()[bag], end = batch_.offsets.data()[bag + 1];
      for (std::int64_t entry = begin; entry < end; ++entry) {
        entries_.push_back(
            {static_cast<std::int64_t>(own.first_element) + batch_.indices.data()[entry] * own.width,
             problem_.pools() ? bag % samples_ * out_columns_ + own.first_column : entry * out_columns_,
             problem_.values ? *values.row(entry) : 1,
             problem_.pooling == Pooling::mean ? 1 / static_cast<double>(end - begin) : 1});
      }
      sorted.assign(batch_.indices.begin() + begin, batch_.indices.begin() + end);
      std::ranges::sort(sorted);
      for (auto index = sorted.begin(); sorted.end() - index > most_repeats; ++index) {
        while (sorted.end() - index > most_repeats && index[most_repeats] == *index) ++most_repeats;
      }
    }
    // A rule rounds several times after the sum.
    relative_ = 2 * relative_tolerance(most_repeats);
    placed_entries_ = workshop_.read(std::span<const ExactEntry>(entries_));
  }

  void expect_output() {
    Expectation out =
        make_expectation("out", Direction::forward, FIELD(out),
                         problem_.pools() ? samples_ : std::ssize(entries_), out_columns_, true);
    out.capacity = grad_out_.rows;
    out.value.typed = grad_out_.typed;
    example_.outputs.push_back(out);
    ExactPoolArgs args{
        {},
        placed_entries_,
        nullptr,
        workshop_.read(weight_),
        expected_in(workshop_, out, problem_.pools() ? relative_ : 0,
                    problem_.pools() ? static_cast<DataType>(problem_.out_type()) : DataType::float32),
        out_columns_,
        0,
        out_columns_};
    if (!problem_.pools())
      return workshop_.run(PLAIN_KERNEL(ExactPoolArgs), args, out.value.rows * out_columns_);
    const std::int64_t* offsets = workshop_.read(std::span<const std::int64_t>(batch_.offsets));
    for (std::int64_t f = 0; f < features(); ++f) {
      args.offsets = offsets + f * samples_;
      args.width = feature(f).width;
      args.first_element = feature(f).first_column;
      workshop_.run(PLAIN_KERNEL(ExactPoolArgs), args, samples_ * args.width);
    }
  }

  void expect_values_gradient() {
    Expectation output = make_expectation("grad_values", Direction::backward, FIELD(grad_values),
                                          std::ssize(entries_), 1, false);
    output.value.typed = false;
    output.capacity = most_entries_;
    output.grows_with_batch = true;
    example_.outputs.push_back(output);
    const Expected expected = expected_in(workshop_, output, relative_, DataType::float32);
    for (std::int64_t f = 0; f < features(); ++f) {
      workshop_.run(PLAIN_KERNEL(ExactValuesArgs),
                    ExactValuesArgs{{},
                                    placed_entries_,
                                    workshop_.read(weight_),
                                    workshop_.read(grad_out_),
                                    expected,
                                    feature(f).width,
                                    first_entry(f)},
                    first_entry(f + 1) - first_entry(f));
    }
  }

  /// Adds a tensor that backward writes, and perhaps reads first.
  Expected add_output(const char* name, const HostTensor& tensor, bool is_read) {
    Expectation& output = example_.outputs.emplace_back(
        make_expectation(name, Direction::backward, tensor.field, tensor.rows, 1, false));
    output.value.typed = tensor.typed;
    if (is_read) output.initial = tensor;
    return expected_in(workshop_, output, relative_, tensor.typed ? problem_.dtype : DataType::float32);
  }

  void add_step_scalars() {
    const std::int64_t seed = 12345, steps = earlier_steps + 1;
    example_.inputs.tensors.push_back(HostTensor::of<RowSettings>(FIELD(settings), {&settings, 1}));
    example_.inputs.tensors.push_back(HostTensor::of<std::int64_t>(FIELD(seed), {&seed, 1}));
    Expectation& step = example_.outputs.emplace_back(exact_integers("step", FIELD(step), {&steps, 1}, 1));
    step.initial = exact_integers("step", FIELD(step), {&earlier_steps, 1}, 1).value;
  }

  /// Sorts the entries by their row among those of all the folded tables.
  void sort_entries() {
    std::vector<int> rows;
    rows.reserve(entries_.size());
    std::int64_t f = 0, first_row = 0;
    for (const TableShape& table : problem_.shapes().tables) {
      const std::int64_t end = feature(f).is_frozen != 0 ? first_entry(f) : first_entry(f + table.features);
      for (std::int64_t entry = first_entry(f); entry < end; ++entry)
        rows.push_back(static_cast<int>(first_row + batch_.indices.data()[entry]));
      rows.resize(static_cast<std::size_t>(first_entry(f + table.features)), -1);
      first_row += feature(f).rows;
      f += table.features;
    }
    starts_.resize(static_cast<std::size_t>(first_row) + 1);
    for (const int row : rows) starts_.data()[row + 1] += row < 0 ? 0 : 1;
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    std::vector<int> next = starts_;
    order_.resize(rows.size());
    for (std::size_t entry = 0; entry < rows.size(); ++entry) {
      if (rows[entry] >= 0) order_.data()[next.data()[rows[entry]]++] = static_cast<int>(entry);
    }
  }

  void expect_tables() {
    const RowRule rule = problem_.rule;
    const bool is_adam = rule == RowRule::adam;
    const HostTensor moment(FIELD(moment), is_adam ? tables_.elements : 1, 1),
        variance(FIELD(variance), has_variances(rule) ? tables_.variances : 1, 1);
    for (const HostTensor& state : {moment, variance}) fill_uniform(state, seed_, 1, 0, workshop_);
    HostTensor gradient(FIELD(grad_weight), tables_.elements, 1);
    gradient.typed = true;
    if (is_optimizer(rule)) add_step_scalars();
    const Expected weights = is_optimizer(rule) ? add_output("weight", weight_, true)
                                                : add_output("grad_weight", gradient, false),
                   moments = is_adam ? add_output("moment", moment, true) : Expected{},
                   variances = has_variances(rule) ? add_output("variance", variance, true) : Expected{};
    const auto correction = [&](double beta) { return is_adam ? 1 - std::pow(beta, earlier_steps + 1) : 1; };

    sort_entries();
    const int *starts = workshop_.read(std::span<const int>(starts_)),
              *order = workshop_.read(std::span<const int>(order_));
    std::int64_t largest = 0, f = 0;
    for (const Feature& own : tables_.directory)
      largest = std::max(largest, std::int64_t{own.rows} * own.width);
    const HostTensor of_one_table({}, largest, 1, sizeof(Exact));
    auto* sums = workshop_.write<Exact>(of_one_table);
    for (const TableShape& table : problem_.shapes().tables) {
      const Feature& own = feature(f);
      const std::int64_t count = own.rows * table.width,
                         covered = rule == RowRule::rowwise_adagrad ? table.width : 1;
      const std::uint64_t first = own.first_element, first_variance = own.variance / sizeof(float);
      workshop_.run(
          PLAIN_KERNEL(ExactRowSumsArgs),
          ExactRowSumsArgs{{}, placed_entries_, starts, order, workshop_.read(grad_out_), sums, table.width},
          count);
      if (has_variances(rule)) {
        workshop_.run(PLAIN_KERNEL(ExactVarianceArgs),
                      ExactVarianceArgs{{},
                                        sums,
                                        starts,
                                        workshop_.write(variance) + first_variance,
                                        from_element(variances, first_variance),
                                        table.width,
                                        covered,
                                        is_adam ? settings.beta2 : 1,
                                        is_adam ? 1 - settings.beta2 : 1},
                      count / covered);
      }
      workshop_.run(PLAIN_KERNEL(ExactRowStepArgs),
                    ExactRowStepArgs{{},
                                     sums,
                                     starts,
                                     workshop_.read(weight_) + first,
                                     workshop_.read(moment) + (is_adam ? first : 0),
                                     from_element(variances, first_variance),
                                     from_element(weights, first),
                                     from_element(moments, first),
                                     settings,
                                     correction(settings.beta1),
                                     correction(settings.beta2),
                                     table.width,
                                     rule},
                    count);
      starts += own.rows;
      f += table.features;
    }
  }

  const CollectionProblem& problem_;
  std::int64_t samples_;
  std::uint64_t seed_;
  Workshop& workshop_;
  FoldedTables tables_;
  FlatBatch batch_;
  std::int64_t most_entries_, out_columns_;
  HostTensor weight_, grad_out_;
  std::vector<ExactEntry> entries_;
  const ExactEntry* placed_entries_ = nullptr;
  std::vector<int> starts_, order_;
  double relative_ = 0;
  Example example_;
};

}  // namespace

Inputs collection_indices(const CollectionProblem& problem, const IndexRows& samples) {
  const FlatBatch batch = folded_batch(problem, FoldedTables(problem), samples);
  const std::int64_t entries = std::ssize(batch.indices);
  Inputs inputs{.tensors = {integer_tensor(problem.index_type, FIELD(indices), batch.indices),
                            integer_tensor(problem.index_type, FIELD(offsets), batch.offsets)}};
  inputs.set(FIELD(entries), static_cast<int>(entries));
  inputs.set(FIELD(features), static_cast<int>(problem.shapes().features));
  inputs.set(FIELD(samples), static_cast<int>(samples.rows()));
  // The far index is valid if it is cut to 32 bits, so it catches a kernel that truncates.
  const int bytes = problem.index_bytes();
  const std::int64_t far = std::int64_t{1} << (8 * bytes - 2);
  if (entries > 0)
    inputs.bad_inputs = {{FIELD(indices), 0, bytes, -1}, {FIELD(indices), entries - 1, bytes, far}};
  inputs.bad_inputs.push_back({FIELD(offsets), 0, bytes, 1, "offset"});
  for (const std::int64_t offset : {std::int64_t{-1}, entries + 1, far})
    inputs.bad_inputs.push_back({FIELD(offsets), samples.rows(), bytes, offset, "offset"});
  return inputs;
}

Example collection_example(const CollectionProblem& problem, const IndexRows& samples,
                           ExampleOptions options) {
  return CollectionReference(problem, samples, options).make();
}

}  // namespace sparsesmith
