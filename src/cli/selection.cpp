#include "cli/selection.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "workload/presets.hpp"
#include "workload/sample.hpp"

namespace sparsesmith::cli {
namespace {

constexpr std::int64_t default_psqt = 8;
constexpr double usual_exponent = 1.05;

/// With offsets, `max_active` bounds only the mean length.
void require_sample_fits(const IndexRows& rows, const Problem& problem) {
  require_rows_fit(rows, problem.inputs, problem.embedding.offsets ? largest_entries : problem.max_active);
}

EmbeddingOptions embedding_options(const ProblemOptions& options, const Problem& problem) {
  const bool pools =
      problem.op == Op::embedding_bag || (problem.op == Op::prepared_table && problem.max_active > 1);
  return {
      .pooling = !options.pooling.empty() ? parse_pooling(options.pooling)
                 : pools                  ? Pooling::sum
                                          : Pooling::none,
      .offsets = options.offsets,
      .gradient = options.gradient.empty() ? TableGradient::dense : parse_table_gradient(options.gradient),
      .values_gradient = options.values_gradient,
      .outputs = options.outputs.value_or(problem.op == Op::embedding_linear ? problem.width : 0),
      .tf32 = options.tf32};
}

Op op_of(const ProblemOptions& options, const Preset* preset) {
  return !options.op.empty()       ? parse_op(options.op)
         : !options.tables.empty() ? Op::composed_transformer
         : preset != nullptr       ? preset->op
                                   : Op::sparse_linear;
}

bool looks_up_single_rows(const ProblemOptions& options, Op op) {
  return op == Op::embedding || op == Op::embedding_linear || options.pooling == "none";
}

TableParts table_parts_of(const ProblemOptions& options) {
  std::string list = options.tables;
  std::erase_if(list, [](char c) { return c == ' ' || c == '_'; });
  return list.empty() ? TableParts{} : parse_table_parts(list);
}

SampleUse sample_use(const ProblemOptions& options, const Preset* preset) {
  const Op op = op_of(options, preset);
  const bool may_be_flat = op == Op::prepared_table && options.pooling.empty() && !options.offsets;
  return {.rows = looks_up_single_rows(options, op) ? SampleRows::lookups
                  : is_sparse_layer(op)             ? SampleRows::padded
                                                    : SampleRows::bags,
          .max_active = may_be_flat ? options.max_active.value_or(1) : options.max_active,
          .inputs =
              options.inputs || options.tables.empty() ? options.inputs : total_rows(table_parts_of(options)),
          .usual_inputs = preset == nullptr ? std::nullopt : std::optional(preset->inputs)};
}

/// Flags come first, then the sample, then the preset.
Workload make_workload(ProblemOptions options, const Preset* preset,
                       const std::shared_ptr<const IndexSample>& sample) {
  Problem problem;
  problem.op = op_of(options, preset);
  const bool fused = problem.is_transformer(), single = looks_up_single_rows(options, problem.op);
  if (sample && sample->has_offsets && problem.is_embedding() && !single) {
    options.offsets = true;
    if (options.pooling.empty()) options.pooling = name_of(Pooling::sum);
  }
  const auto pick = [&](const char* flag, std::optional<std::int64_t> given,
                        std::optional<std::int64_t> sampled, std::int64_t Preset::* field) {
    require(given || sampled || preset != nullptr, "{} is missing; give it, or start from a --preset", flag);
    return given ? *given : sampled ? *sampled : preset->*field;
  };
  problem.parts = table_parts_of(options);
  const auto inputs = options.inputs || options.tables.empty() ? options.inputs : total_rows(problem.parts);
  problem.inputs = pick("--inputs", inputs, sample ? sample->inputs : std::nullopt, &Preset::inputs);
  problem.max_active = pick("--max-active", single ? 1 : options.max_active,
                            sample ? std::optional(sample->max_active) : std::nullopt, &Preset::max_active);
  if (options.offsets && sample && !options.max_active)
    problem.max_active = ceil_div(std::ssize(sample->rows.entries()), sample->rows.rows());
  problem.width = pick("--width", options.width, std::nullopt, &Preset::width);
  std::int64_t batch = pick("--batch", options.batch,
                            sample && preset == nullptr ? std::optional(sample->rows.rows()) : std::nullopt,
                            &Preset::index_rows);
  if (!options.batch) batch = ceil_div(batch, problem.views());

  problem.psqt = fused ? options.psqt.value_or(default_psqt) : 0;
  problem.values =
      options.values || options.values_gradient || (preset != nullptr && preset->values && !fused);
  problem.bias = !options.no_bias;
  if (!options.activation.empty()) problem.activation = parse_activation(options.activation);
  if (!options.dtype.empty()) problem.dtype = parse_data_type(options.dtype);
  if (problem.is_embedding()) problem.index_type = IndexType::int64;
  if (!options.index_type.empty()) problem.index_type = parse_index_type(options.index_type);
  problem.deterministic = options.deterministic;
  if (problem.is_composed()) {
    problem.rounding = Rounding::binary;
    if (options.tables.empty())
      problem.parts = preset != nullptr && total_rows(preset->parts) == problem.inputs
                          ? preset->parts
                          : TableParts{{{problem.inputs}}};
  }
  if (!options.rounding.empty()) problem.rounding = parse_rounding(options.rounding);
  problem.embedding = embedding_options(options, problem);
  const std::int64_t length = problem.max_active;
  problem.settle(batch);
  require(!problem.is_embedding() || batch * length <= largest_entries,
          "{} bags of {} make {} indices; the limit is {}", batch, length, batch * length, largest_entries);

  Workload workload = workload_of(problem, batch);
  if (preset != nullptr && preset->max_active == length) {
    workload.profile = preset->profile;
  } else if (length != problem.max_active) {
    workload.profile = zipf_profile(static_cast<int>(length), usual_exponent);
  }
  if (sample) {
    require_sample_fits(sample->rows, problem);
    workload.sample = {sample, &sample->rows};
  }
  return workload;
}

/// A preset that is not told its operation stands for every one that its trainer may launch.
std::vector<Workload> make_workloads(ProblemOptions options, const Preset* preset,
                                     const std::shared_ptr<const IndexSample>& sample) {
  std::vector<Workload> workloads{make_workload(options, preset, sample)};
  const Problem& problem = workloads.front().problem;
  if (preset == nullptr || !options.op.empty() || problem.is_composed() ||
      problem.dtype != DataType::float32 || total_rows(preset->parts) != problem.inputs) {
    return workloads;
  }
  options.op = name_of(Op::composed_transformer);
  workloads.push_back(make_workload(options, preset, sample));
  for (Workload& workload : workloads) workload.budget_share = 0.475;  // Each also starts a process.
  return workloads;
}

}  // namespace

Workload workload_of(const Problem& problem, std::int64_t batch) {
  Workload workload{problem.facing(Direction::forward), batch, "",
                    problem.is_embedding()
                        ? zipf_profile(static_cast<int>(problem.max_active), usual_exponent)
                        : profile_for(problem.max_active),
                    nullptr};
  for (const Preset& preset : presets()) {
    if (std::tuple(preset.inputs, preset.width, preset.max_active, preset.index_rows) ==
        std::tuple(problem.inputs, problem.width, problem.max_active, batch * problem.views())) {
      workload.preset = preset.name;
      workload.profile = preset.profile;
    }
  }
  return workload;
}

std::vector<int> selected_devices(const Invocation& invocation) {
  const std::string& name = invocation.options.device;
  if (name == "cpu") return {cpu_ordinal};
  if (!name.empty() && name != "all") {
    const auto ordinal = name == "cuda"              ? 0
                         : name.starts_with("cuda:") ? parse_integer(name.substr(5)).value_or(-1)
                                                     : -1;
    require(ordinal >= 0 && ordinal < 1024, "--device is '{}'; use cuda, cuda:N, cpu or all", excerpt(name));
    invocation.platform.describe(static_cast<int>(ordinal));
    return {static_cast<int>(ordinal)};
  }
  std::vector<DeviceInfo> gpus;
  try {
    gpus = invocation.platform.list_gpus();
  } catch (const Error& error) {
    invocation.log(
        LogLevel::warn,
        text("No GPU: {}. Using the CPU instead; its results say nothing about a GPU.", error.what()));
    return {cpu_ordinal};
  }
  std::vector<int> ordinals;
  std::set<std::string> models;
  for (std::size_t i = 0; i < (name == "all" ? gpus.size() : 1); ++i) {
    if (models.insert(gpus[i].key()).second) ordinals.push_back(static_cast<int>(i));
  }
  return ordinals;
}

std::vector<Workload> named_workloads(const ProblemOptions& options, const Log& log) {
  if (options.empty()) return {};
  std::vector<const Preset*> bases(options.presets.size());
  std::ranges::transform(options.presets, bases.begin(),
                         [](const std::string& name) { return &find_preset(name); });
  // Options that only vary a problem, such as --sample or --batch, vary the headline preset.
  if (bases.empty())
    bases.push_back(options.width || options.inputs || options.max_active || !options.tables.empty()
                        ? nullptr
                        : &find_preset(headline_preset));
  std::vector<Workload> workloads;
  for (const Preset* base : bases) {
    std::shared_ptr<const IndexSample> sample;
    if (!options.sample.empty()) {
      sample = std::make_shared<IndexSample>(read_sample(options.sample, sample_use(options, base)));
      for (const std::string& remark : sample->remarks)
        log.warn_once(remark, text("sample {}: {}", options.sample, remark));
    }
    std::ranges::move(make_workloads(options, base, sample), std::back_inserter(workloads));
  }
  return workloads;
}

void require_runnable(const Platform& platform, const DeviceInfo& device,
                      const std::vector<Workload>& workloads) {
  for (const Workload& workload : workloads) {
    for (const Direction direction : workload.problem.directions())
      platform.catalog(workload.problem.facing(direction), device).guesses();
  }
}

std::vector<Workload> fallback_workloads(const DeviceInfo& device) {
  return make_workloads({}, &find_preset(device.kind == DeviceKind::cuda ? headline_preset : small_preset),
                        nullptr);
}

std::vector<Workload> missed_workloads(const Store& store, const DeviceInfo& device, const Log& log) {
  std::vector<Workload> workloads;
  for (const Miss& miss : store.misses()) {
    if (miss.device != device.key() || miss.batch < 1 || batch_bucket(miss.batch) != miss.problem.bucket)
      continue;
    Workload& workload = workloads.emplace_back(workload_of(miss.problem, miss.batch));
    if (!miss.has_sample) continue;
    try {
      auto rows = std::make_shared<IndexRows>(unpack_rows(store.sample_of(miss)));
      require(rows->rows() > 0, "it is empty");
      require_sample_fits(*rows, miss.problem);
      workload.sample = rows;
    } catch (const Error& error) {
      log(LogLevel::warn, text("the sample kept for {} is damaged ({}); using generated indices",
                               workload.title(), error.what()));
    }
  }
  return workloads;
}

std::vector<Workload> tuned_workloads(const Store& store, const DeviceInfo& device) {
  std::vector<Workload> workloads;
  std::set<std::string> seen;
  for (const Winner& winner : store.winners()) {
    const Run& run = winner.run;
    if (run.device == device.key() && seen.insert(run.problem.facing(Direction::forward).key()).second) {
      workloads.push_back(
          workload_of(run.problem, std::clamp<std::int64_t>(run.batch, 1, run.problem.bucket)));
    }
  }
  return workloads;
}

void for_each_selected(
    const Invocation& invocation,
    const std::function<void(Device&, const std::vector<Winner>&, const Workload&)>& inspect) {
  const std::vector<Workload> named = named_workloads(invocation.options.problem, invocation.log);
  const Store store = invocation.caches(invocation.read_access());
  for (const int ordinal : selected_devices(invocation)) {
    const std::unique_ptr<Device> device = invocation.platform.open_device(ordinal);
    device->require_compiler();
    std::vector<Workload> workloads = named.empty() ? tuned_workloads(store, device->info()) : named;
    if (workloads.empty()) workloads = fallback_workloads(device->info());
    require_runnable(invocation.platform, device->info(), workloads);
    for (const Workload& workload : workloads) inspect(*device, store.winners(), workload);
  }
}

}  // namespace sparsesmith::cli
