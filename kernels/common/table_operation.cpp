#include "kernels/common/table_operation.hpp"

#include <algorithm>

namespace sparsesmith {

std::vector<Option> table_options(IndexType default_index_type, const std::vector<Option>& own) {
  using enum Option::Kind;
  using enum Option::InKey;
  std::vector<Option> options{
      dtype_option(),
      index_option(&TableProblem::index_type, default_index_type),
      Option::count("inputs", &TableProblem::inputs, 1, largest_inputs).with_help("Rows of the table"),
      Option::count("width", &TableProblem::width, 1, largest_width)
          .with_help("Columns of the table, PSQT columns included"),
      Option::constant("psqt", count, "0", always),
      Option::count("max_active", &TableProblem::max_active, 0, largest_max_active)
          .with_help("Index slots in a row"),
      Option::flag("values", &TableProblem::values).with_help("Each index has a value"),
      Option::flag("bias", &TableProblem::bias).by_default("1").with_help("The layer has no bias"),
      Option::constant("activation", word, "none", always),
      alignment_option(),
      Option::constant("tables", Option::Kind::text, "", never),
      Option::constant("rounding", word, "none", never),
      Option::constant("pooling", word, "none", never),
      Option::constant("offsets", flag, "0", never),
      Option::constant("gradient", word, "dense", never),
      Option::constant("values_gradient", flag, "0", never),
      Option::constant("outputs", count, "0", never),
      Option::constant("tf32", flag, "0", never)};
  for (const Option& option : own) {
    const auto constant = std::ranges::find(options, option.name, &Option::name);
    (constant == options.end() ? options.emplace_back() : *constant) = option;
  }
  if (std::ranges::count(options, "deterministic", &Option::name) == 0)
    options.push_back(Option::constant("deterministic", flag, "0", never));
  return options;
}

OptionValues table_values(const Operation& operation, const Request& request) {
  Request informed = request;
  if (request.sample) {
    informed.typed.emplace("max_active", std::to_string(request.sample->longest_row));
    if (request.sample->table_rows)
      informed.typed.emplace("inputs", std::to_string(*request.sample->table_rows));
  }
  // Scripts pass --psqt to every operation, and only those that have PSQT columns heed it.
  if (std::ranges::find(operation.declared.options, "psqt", &Option::name)->is_constant())
    informed.typed.erase("psqt");
  return operation.Operation::complete(informed);
}

std::optional<std::int64_t> number_in(const OptionValues& values, const std::string& name) {
  return values.contains(name) ? parse_integer(values.at(name)) : std::nullopt;
}

std::string describe_table(const TableProblem& problem, std::int64_t batch, const std::string& own) {
  std::string words = text("{} {}x{} K={} batch={}{}", problem.op->name(), problem.inputs, problem.width,
                           problem.max_active, batch, own);
  if (problem.index_type != IndexType::int32) words += " int64";
  if (problem.alignment != 16) words += text(" align={}", problem.alignment);
  return words;
}

BytesMoved table_bytes_moved(const TableProblem& problem, const BatchFacts& batch, double memory_rows) {
  const auto row_bytes = static_cast<double>(problem.width * problem.element_bytes());
  const double gathered = batch.mean_row_length * batch.items * problem.rows_per_item() * row_bytes;
  return {gathered, gathered, memory_rows * row_bytes};
}

}  // namespace sparsesmith
