#include "cli/problem_flags.hpp"

#include <algorithm>

#include "cli/vocabulary.hpp"
#include "core/error.hpp"
#include "core/registry.hpp"
#include "samples/position_sample.hpp"
#include "samples/sample_file.hpp"
#include "workload/presets.hpp"
#include "workload/sample.hpp"

namespace sparsesmith::cli {
namespace {

const Option* option_with_flag(const Operation& operation, const std::string& flag) {
  const auto found = std::ranges::find(operation.declared.options, flag, &Option::flag_name);
  return found == operation.declared.options.end() ? nullptr : &*found;
}

const Operation& operation_for(const ProblemOptions& options, const Preset* preset) {
  if (!options.op.empty()) return operation_named(options.op);
  for (const Operation* operation : all_operations()) {
    for (const Option& option : operation->declared.options) {
      if (option.implies_operation && options.flags.contains(option.flag_name())) return *operation;
    }
  }
  return operation_named(preset != nullptr ? preset->op : plain_operation);
}

/// Gives the typed values in the text of a problem key.
OptionValues typed_values(const ProblemOptions& options, const Operation& operation) {
  const std::vector<const Option*> flagged = flagged_options();
  OptionValues values;
  for (const auto& [flag, typed] : options.flags) {
    const Option* own = option_with_flag(operation, flag);
    // A constant takes its spellings from an operation for which the option varies.
    const Option& option =
        own != nullptr && !own->is_constant() ? *own : **std::ranges::find(flagged, flag, &Option::flag_name);
    require(own != nullptr, "{} has no {}", operation.name(), flag);
    values[own->name] = value_for(option, typed);
  }
  return values;
}

bool has_preset_with(const Option& option) {
  return std::ranges::any_of(presets(),
                             [&](const Preset& preset) { return preset.options().contains(option.name); });
}

Problem problem_from(const Operation& operation, const OptionValues& values) {
  for (const Option& option : operation.declared.options) {
    const auto given = values.find(option.name);
    require(given != values.end() || option.default_value, "{} is missing; give it{}", option.flag_name(),
            has_preset_with(option) ? ", or start from a --preset" : "");
    require(!option.is_constant() || given == values.end() || given->second == option.default_value,
            "{} has no {}", operation.name(), option.flag_name());
  }
  return Problem::from(operation, values);
}

class WorkloadMaker {
 public:
  WorkloadMaker(const ProblemOptions& options, const Preset* preset, const Log& log,
                const std::string& feature_sets_folder)
      : options_(options),
        preset_(preset),
        operation_(operation_for(options, preset)),
        request_{typed_values(options, operation_), preset != nullptr ? preset->options() : OptionValues()} {
    if (options.sample.empty()) return;
    if (const auto& records = operation_.declared.records) {
      sample_ = std::make_shared<IndexSample>(
          IndexSample{takes_boards(operation_) && holds_positions(options.sample)
                          ? sample_boards(options.sample, *records)
                          : read_records(options.sample, *records)});
      return;
    }
    const std::optional<SampleUse> use = operation_.sample_use(request_);
    require(use.has_value(), "{} takes no indices, so it has no use for a --sample", operation_.name());
    sample_ =
        std::make_shared<IndexSample>(use->layout == IndexLayout::padded && holds_positions(options.sample)
                                          ? sample_features(options.sample, table_rows(), feature_sets_folder)
                                          : read_sample(options.sample, *use));
    for (const std::string& remark : sample_->remarks)
      log.warn_once(remark, text("sample {}: {}", options.sample, remark));
    request_.sample = {sample_->inputs, sample_->max_active,
                       ceil_div(std::ssize(sample_->rows.entries()), sample_->rows.rows()),
                       sample_->has_offsets};
  }

  /// A preset that is not told its operation stands for each one that its trainer may launch.
  std::vector<Workload> make() const {
    std::vector<Workload> workloads;
    workloads.push_back(make(operation_, request_));
    if (preset_ == nullptr || preset_->second_op.empty() || !options_.op.empty() ||
        operation_.name() != preset_->op)
      return workloads;
    Request second = request_;
    second.typed.insert(preset_->second_options.begin(), preset_->second_options.end());
    second.typed.emplace("inputs", std::to_string(shape_of(workloads[0]).table_rows));
    try {
      workloads.push_back(make(operation_named(preset_->second_op), second));
    } catch (const Error& error) {
      // The flags have changed the problem into one that the second operation does not have.
      if (error.kind() == Failure::invalid_argument) return workloads;
      throw;
    }
    for (Workload& workload : workloads) workload.budget_share = 0.475;  // Each also starts a process.
    return workloads;
  }

 private:
  std::int64_t table_rows() const {
    const std::optional<std::int64_t> rows = parse_integer(operation_.complete(request_)["inputs"]);
    require(rows.has_value(), "--inputs is missing; it says which feature set the positions are for");
    return *rows;
  }

  static IndexShape shape_of(const Workload& workload) {
    return workload.problem.op->index_shape(workload.problem).value();
  }

  std::int64_t batch_for(const Problem& problem, const IndexRows* sample) const {
    if (!problem.op->index_shape(problem)) {
      require(preset_ == nullptr, "{} reads no table, so no --preset describes it", problem.op->name());
      require(options_.batch || sample != nullptr, "--batch is missing; give the number of {}",
              problem.op->declared.items);
    }
    if (options_.batch) return *options_.batch;
    require(preset_ != nullptr || sample != nullptr, "--batch is missing; give it, or start from a --preset");
    return ceil_div(preset_ != nullptr ? preset_->index_rows : sample->rows(), problem.rows_per_item());
  }

  Workload make(const Operation& operation, const Request& request) const {
    Problem problem = problem_from(operation, operation.complete(request));
    const auto sample =
        sample_ ? std::make_shared<const IndexRows>(operation.arrange_sample(problem, sample_->rows))
                : nullptr;
    const std::int64_t batch = batch_for(problem, sample.get());
    // Validation may round the rows' length up, but the indices are generated at the length that was asked
    // for.
    const std::optional<IndexShape> asked = operation.index_shape(problem);
    problem.validate(batch);
    Workload workload = workload_of(problem, batch);
    if (sample) require_sample_fits(*sample, problem);
    workload.sample = sample;
    if (!asked) return workload;
    require(asked->row_length > 0, "a row must have room for an index; give a whole number of 1 or more");
    require(batch * asked->row_length <= asked->most_entries,
            "{} rows of {} make {} indices; the limit is {}", batch, asked->row_length,
            batch * asked->row_length, asked->most_entries);
    if (preset_ != nullptr && preset_->max_active == asked->row_length) {
      workload.profile = preset_->profile;
    } else if (asked->row_length != shape_of(workload).row_length) {
      workload.profile = usual_profile(*asked);
    }
    return workload;
  }

  const ProblemOptions& options_;
  const Preset* preset_;
  const Operation& operation_;
  Request request_;
  std::shared_ptr<const IndexSample> sample_;
};

/// Flags that only vary a problem, such as --sample or --batch, vary the headline preset.
bool varies_headline(const ProblemOptions& options) {
  const Operation& operation = operation_for(options, nullptr);
  return operation.sample_use({}).has_value() &&
         std::ranges::none_of(operation.declared.options, [&](const Option& option) {
           return !option.default_value && options.flags.contains(option.flag_name());
         });
}

}  // namespace

std::vector<const Option*> flagged_options() {
  std::vector<const Option*> flagged;
  for (const Operation* operation : all_operations()) {
    for (const Option& option : operation->declared.options) {
      if (!option.help.empty() && std::ranges::count(flagged, option.flag_name(), &Option::flag_name) == 0)
        flagged.push_back(&option);
    }
  }
  return flagged;
}

std::string help_group_of(const Option& option) {
  std::vector<std::string> users;
  for (const Operation* operation : all_operations()) {
    const Option* own = option_with_flag(*operation, option.flag_name());
    if (own != nullptr && !own->is_constant()) users.emplace_back(operation->name());
  }
  return 2 * users.size() > all_operations().size() ? "Shape and types" : "For " + join(users, ", ");
}

std::vector<Workload> named_workloads(const ProblemOptions& options, const Log& log,
                                      const std::string& feature_sets_folder) {
  if (options.empty()) return {};
  std::vector<const Preset*> bases(options.presets.size());
  std::ranges::transform(options.presets, bases.begin(),
                         [](const std::string& name) { return &find_preset(name); });
  if (bases.empty()) bases.push_back(varies_headline(options) ? &find_preset(headline_preset) : nullptr);
  std::vector<Workload> workloads;
  for (const Preset* base : bases)
    std::ranges::move(WorkloadMaker(options, base, log, feature_sets_folder).make(),
                      std::back_inserter(workloads));
  return workloads;
}

void require_sample_fits(const IndexRows& rows, const Problem& problem) {
  if (const auto& records = problem.op->declared.records) {
    for (std::int64_t r = 0; r < rows.rows(); ++r) {
      require(rows.row(r).size() == records->words(), "record {} does not have {} bytes", r, records->bytes);
      naming(text("record {} of the sample", r), [&] { problem.op->check_record(records->at(rows, r)); });
    }
    return;
  }
  const std::optional<IndexShape> shape = problem.op->index_shape(problem);
  require(shape.has_value(), "{} takes no indices", problem.op->name());
  require_rows_fit(rows, shape->table_rows, shape->length_is_mean ? shape->most_entries : shape->row_length);
}

}  // namespace sparsesmith::cli
