#include "kernels/nnue/layer/layer_operation.hpp"

#include <algorithm>

#include "kernels/nnue/indices/padding.h"

namespace sparsesmith {
namespace {

constexpr std::int64_t most_rows = 1 << 16, most_slots = 1 << 25, most_entries = 1 << 22;

Declaration as_layer(Declaration own, std::int64_t default_psqt) {
  if (default_psqt > 0) {
    own.options.push_back(
        Option::count("psqt", &LayerProblem::psqt, 0, largest_width)
            .by_default(std::to_string(default_psqt))
            .with_help(text("PSQT columns of the transformers (default {})", default_psqt)));
  }
  own.options.push_back(Option::flag("deterministic", &LayerProblem::deterministic)
                            .keyed(Option::InKey::unless_default)
                            .with_help("Equal inputs must give equal bits"));
  own.options = table_options(IndexType::int32, own.options);
  own.yardstick = "classic";
  return own;
}

Field<Tensor> view_field(int view) {
  return view == 0 ? ARGS_FIELD(LayerArgs, indices) : ARGS_FIELD(LayerArgs, second_indices);
}

template <class Index>
std::optional<IndexRows> capture_as(Device& device, const LayerProblem& problem, const LayerArgs& args,
                                    void* stream) {
  const std::int64_t slots = problem.max_active;
  const std::int64_t items =
      std::min({std::int64_t{args.rows}, most_rows, most_slots / slots}) / problem.views();
  std::vector<std::vector<Index>> views;
  for (int view = 0; view < problem.views(); ++view) {
    std::vector<Index>& copy = views.emplace_back(static_cast<std::size_t>(items * slots));
    device.download(copy.data(), view_field(view).in(args).data,
                    std::ssize(copy) * std::int64_t{sizeof(Index)}, stream);
  }
  IndexRows rows;
  std::vector<std::int32_t> row;
  for (std::int64_t item = 0; item < items && std::ssize(rows.entries()) < most_entries; ++item) {
    for (const std::vector<Index>& view : views) {
      row.clear();
      for (const Index index :
           std::span(view).subspan(static_cast<std::size_t>(item * slots), static_cast<std::size_t>(slots))) {
        if (index < 0) break;
        if (index >= problem.inputs) return std::nullopt;
        row.push_back(static_cast<std::int32_t>(index));
      }
      rows.add_row(row);
    }
  }
  if (rows.entries().empty()) return std::nullopt;
  return rows;
}

}  // namespace

LayerOperation::LayerOperation(Declaration own, std::int64_t default_psqt)
    : TableOperation(as_layer(std::move(own), default_psqt)) {}

Stages stages_of(const LayerProblem& problem) {
  return dynamic_cast<const LayerOperation&>(*problem.op).stages(problem);
}

std::string LayerOperation::describe(const Problem& problem, std::int64_t batch) const {
  const auto layer = problem.as<LayerProblem>();
  const auto value = [&](const char* name) {
    return std::ranges::find(declared.options, name, &Option::name)->get(&problem);
  };
  std::string words;
  if (layer.is_composed()) words += text(" tables={} rounding={}", value("tables"), value("rounding"));
  if (layer.dtype != DataType::float32) words += text(" {}", name_of(layer.dtype));
  if (layer.deterministic) words += " deterministic";
  if (layer.touched_rows) words += " touched-rows";
  if (layer.values) words += " values";
  if (!layer.bias) words += " no-bias";
  if (layer.joined) words += " joined";
  if (layer.activation != Activation::none) words += text(" {}", value("activation"));
  if (layer.head > 0) words += text(" head={}", layer.head);
  return describe_table(layer, batch, words);
}

BytesMoved LayerOperation::bytes_moved(const LayerProblem& problem, const BatchFacts& batch,
                                       std::string_view config) const {
  // Forward reads the rows in use and backward writes them all, unless it knows which are zero. Both pass the
  // output, and a transformer also passes the saved state of its two views.
  const bool writes_all = problem.direction == Direction::backward && !problem.touched_rows;
  const double table_rows = writes_all ? static_cast<double>(problem.inputs) : batch.distinct_indices;
  const double output_rows = problem.head > 0 ? 0 : problem.joined ? 2 : 1;
  const double state_rows = !problem.is_transformer() ? 0 : problem.may_save_bytes() ? 0.5 : 2;
  BytesMoved bytes = table_bytes_moved(problem, batch, table_rows + batch.items * (output_rows + state_rows));
  if (config.find("table=int16") != std::string_view::npos) bytes.through_l1 /= 2;
  return bytes;
}

std::int64_t LayerOperation::extra_workspace(const Problem& problem, std::int64_t rows) const {
  return problem.direction == Direction::backward ? rows * problem.as<LayerProblem>().width * 4 : 0;
}

std::optional<IndexShape> LayerOperation::index_shape(const Problem& problem) const {
  const auto layer = problem.as<LayerProblem>();
  return IndexShape{IndexLayout::padded, layer.inputs, layer.width, layer.max_active};
}

std::optional<SampleUse> LayerOperation::sample_use(const Request& request) const {
  return SampleUse{IndexLayout::padded, number_in(request.typed, "max_active"),
                   number_in(request.typed, "inputs"), number_in(request.preset, "inputs")};
}

Inputs LayerOperation::batch_inputs(const Problem& problem, const IndexRows& indices,
                                    Workshop& workshop) const {
  const auto layer = problem.as<LayerProblem>();
  const bool wide = layer.index_type == IndexType::int64;
  const std::int64_t items = indices.rows() / layer.views();
  Inputs inputs;
  PaddingArgs args{{},
                   workshop.read(indices.starts()),
                   workshop.read(indices.entries()),
                   nullptr,
                   layer.max_active,
                   layer.inputs,
                   layer.views(),
                   0,
                   layer.index_bytes()};
  for (int view = 0; view < layer.views(); ++view) {
    const HostTensor& tensor =
        inputs.tensors.emplace_back(view_field(view), items, layer.max_active, layer.index_bytes());
    args.slots = workshop.write(tensor);
    args.view = view;
    workshop.run(ARGS_TYPE(PaddingArgs, "kernels/nnue/indices/padding.h"), args, items * layer.max_active);
  }
  if (layer.max_active == 0) return inputs;
  // The far index is valid if it is cut to 32 bits, so it catches a kernel that truncates.
  const Field<Tensor> last_view = view_field(layer.views() - 1);
  inputs.bad_inputs = {{last_view, 0, layer.index_bytes(), layer.inputs},
                       {last_view, (items - 1) * layer.max_active, layer.index_bytes(),
                        wide ? std::int64_t{1} << 32 : INT32_MAX}};
  return inputs;
}

std::optional<IndexRows> LayerOperation::capture(Device& device, const Problem& problem, const Args& args,
                                                 void* stream) const {
  const auto layer = problem.as<LayerProblem>();
  if (args.rows == 0 || layer.max_active == 0) return std::nullopt;
  return (layer.index_type == IndexType::int64
              ? capture_as<std::int64_t>
              : capture_as<std::int32_t>)(device, layer, args_as<LayerArgs>(args), stream);
}

}  // namespace sparsesmith
