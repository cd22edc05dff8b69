#include "core/problem.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "core/names.hpp"

namespace sparsesmith {
namespace {

constexpr Names<7> op_names{"sparse-linear", "double-transformer", "composed-transformer", "embedding",
                            "embedding-bag", "embedding-linear",   "prepared-table"};
constexpr Names<2> direction_names{"forward", "backward"};
constexpr Names<3> data_type_names{"float32", "float16", "bfloat16"};
constexpr Names<3> rounding_names{"none", "binary", "other"};
constexpr Names<2> index_type_names{"int32", "int64"};
constexpr Names<4> activation_names{"none", "relu", "clipped-relu", "squared-clipped-relu"};

void require_range(std::int64_t value, std::int64_t low, std::int64_t high, std::string_view what) {
  require(value >= low && value <= high, "{} is {}; it must be from {} to {}", what, value, low, high);
}

void require_parts(const Problem& problem) {
  if (!problem.is_composed()) {
    return require(problem.parts == TableParts{} && problem.rounding == Rounding::none,
                   "only composed-transformer has separate tables and rounding");
  }
  require(problem.dtype == DataType::float32, "composed-transformer takes float32 tables, not {}",
          name_of(problem.dtype));
  for (int i = 0; i < problem.tables(); ++i) {
    const TablePart& part = problem.parts.at(static_cast<std::size_t>(i));
    require_range(part.rows, 1, largest_inputs, "the number of a table's rows");
    require_range(part.virtual_rows, 0, part.rows, "the number of a table's virtual rows");
  }
  require(total_rows(problem.parts) == problem.inputs, "the tables have {} rows in all, but inputs is {}",
          total_rows(problem.parts), problem.inputs);
}

}  // namespace

std::string_view name_of(Op op) {
  return op_names.at(static_cast<std::size_t>(op));
}
std::string_view name_of(Direction direction) {
  return direction_names.at(static_cast<std::size_t>(direction));
}
std::string_view name_of(DataType type) {
  return data_type_names.at(static_cast<std::size_t>(type));
}
std::string_view name_of(IndexType type) {
  return index_type_names.at(static_cast<std::size_t>(type));
}
std::string_view name_of(Activation activation) {
  return activation_names.at(static_cast<std::size_t>(activation));
}
std::string_view name_of(Rounding rounding) {
  return rounding_names.at(static_cast<std::size_t>(rounding));
}

std::vector<std::string> operation_names() {
  return {op_names.begin(), op_names.end()};
}

Op parse_op(std::string_view name) {
  return parse_name<Op>(op_names, name, "operation");
}
DataType parse_data_type(std::string_view name) {
  return parse_name<DataType>(data_type_names, name, "dtype");
}
IndexType parse_index_type(std::string_view name) {
  return parse_name<IndexType>(index_type_names, name, "index type");
}
Activation parse_activation(std::string_view name) {
  return parse_name<Activation>(activation_names, name, "activation");
}
Rounding parse_rounding(std::string_view name) {
  return parse_name<Rounding>(rounding_names, name, "rounding");
}

std::string text_of(const TableParts& parts) {
  std::vector<std::string> items;
  for (const auto& [rows, virtual_rows] : parts) {
    if (rows > 0) items.push_back(virtual_rows > 0 ? text("{}/{}", rows, virtual_rows) : text("{}", rows));
  }
  return join(items, ",");
}

TableParts parse_table_parts(std::string_view list) {
  const std::vector<std::string> items = split(list, ',');
  TableParts parts{};
  bool sound = !items.empty() && items.size() <= parts.size();
  for (std::size_t i = 0; sound && i < items.size(); ++i) {
    const std::vector<std::string> numbers = split(items[i], '/');
    if (numbers.size() == 1 || numbers.size() == 2) {
      parts[i] = {parse_integer(numbers[0]).value_or(0),
                  numbers.size() == 2 ? parse_integer(numbers[1]).value_or(-1) : 0};
    }
    sound = parts[i].rows > 0 && parts[i].rows <= largest_inputs && parts[i].virtual_rows >= 0;
  }
  require(sound, "'{}' is not a list of up to {} tables, each ROWS or ROWS/VIRTUAL_ROWS", excerpt(list),
          max_tables);
  return parts;
}

std::int64_t total_rows(const TableParts& parts) {
  std::int64_t total = 0;
  for (const TablePart& part : parts) total += part.rows;
  return total;
}

std::int64_t batch_bucket(std::int64_t batch) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(batch, 64))));
}

std::span<const Direction> Problem::directions() const {
  const bool has_gradient =
      embedding.gradient != TableGradient::none || embedding.values_gradient || embedding.outputs > 0;
  return std::span(both_directions).first(has_gradient ? 2 : 1);
}

int Problem::tables() const {
  int count = max_tables;
  while (count > 1 && parts.at(static_cast<std::size_t>(count) - 1) == TablePart{}) --count;
  return count;
}

Problem Problem::facing(Direction other) const {
  Problem turned = *this;
  turned.direction = other;
  return turned;
}

void Problem::align_to(std::uintptr_t bytes) {
  while (bytes % static_cast<unsigned>(alignment) != 0) alignment /= 2;
}

void Problem::settle(std::int64_t batch) {
  require_range(inputs, 1, largest_inputs, "inputs");
  require_range(width, 1, largest_width, "width");
  require_range(max_active, 0, largest_max_active, "max_active");
  require_range(batch, 0, largest_batch, "the batch");
  require(alignment >= element_bytes() && alignment <= 16 &&
              std::has_single_bit(static_cast<unsigned>(alignment)),
          "{} pointers must be aligned to {} bytes; found an alignment of {}", name_of(dtype),
          element_bytes(), alignment);
  require_parts(*this);
  settle_embedding(*this);
  if (is_transformer()) {
    require_range(psqt, 1, largest_width, "the number of PSQT columns");
    const std::int64_t l1 = width - psqt;
    require(l1 >= 2 && l1 % 2 == 0, "L1 is {} (width {} less {} PSQT columns); it must be even and positive",
            l1, width, psqt);
    require(!values && activation == Activation::none,
            "{} takes no values and has its own activation; use sparse-linear for those", name_of(op));
    align_to(static_cast<std::uintptr_t>(l1 / 2 * element_bytes()));
  } else {
    require(psqt == 0, "only the transformers have PSQT columns, but {} were given", psqt);
  }
  align_to(static_cast<std::uintptr_t>(width * element_bytes()));
  bucket = batch_bucket(batch);
}

std::string Problem::shape_key() const {
  std::string key = text(
      "op={} direction={} dtype={} index={} inputs={} width={} psqt={} max_active={} values={:d} bias={:d} "
      "activation={} alignment={}",
      name_of(op), name_of(direction), name_of(dtype), name_of(index_type), inputs, width, psqt, max_active,
      values, bias, name_of(activation), alignment);
  if (is_composed()) key += text(" tables={} rounding={}", text_of(parts), name_of(rounding));
  if (is_embedding()) key += embedding.key();
  return deterministic ? key + " deterministic=1" : key;
}

std::string Problem::key() const {
  return text("{} bucket={}", shape_key(), bucket);
}

namespace {

using Fields = std::map<std::string, std::string>;

Fields fields_of(std::string_view key) {
  Fields fields;
  for (const std::string& field : split(key, ' ')) {
    const auto parts = split(field, '=');
    if (parts.size() == 2) fields[parts[0]] = parts[1];
  }
  return fields;
}

/// Throws on a word that this release does not know, but checks no range.
Problem unsettled_problem(Fields fields) {
  const auto number = [&](const char* name) { return parse_integer(fields[name]).value_or(-1); };
  Problem problem;
  problem.op = parse_op(fields["op"]);
  problem.direction = parse_name<Direction>(direction_names, fields["direction"], "direction");
  problem.dtype = parse_data_type(fields["dtype"]);
  problem.index_type = parse_index_type(fields["index"]);
  problem.activation = parse_activation(fields["activation"]);
  problem.values = number("values") == 1;
  problem.bias = number("bias") == 1;
  problem.alignment = static_cast<int>(number("alignment"));
  problem.inputs = number("inputs");
  problem.width = number("width");
  problem.psqt = number("psqt");
  problem.max_active = number("max_active");
  problem.deterministic = number("deterministic") == 1;
  if (problem.is_composed()) {
    problem.parts = parse_table_parts(fields["tables"]);
    problem.rounding = parse_rounding(fields["rounding"]);
  }
  if (problem.is_embedding()) problem.embedding = EmbeddingOptions::parse(fields);
  problem.bucket = number("bucket");
  return problem;
}

}  // namespace

Problem Problem::parse(std::string_view key) {
  Problem problem = unsettled_problem(fields_of(key));
  problem.settle(problem.bucket);
  require(problem.key() == key, "'{}' is not a problem key", excerpt(key));
  return problem;
}

bool Problem::is_from_later_release(std::string_view key) {
  const Fields fields = fields_of(key);
  const bool is_well_formed =
      key.starts_with("op=") && fields.size() == split(key, ' ').size() &&
      std::ranges::all_of(key, [](char c) { return c >= ' ' && c <= '~'; }) &&
      std::ranges::none_of(fields, [](const auto& field) { return field.second.empty(); });
  if (!is_well_formed) return false;
  if (std::ranges::count(op_names, fields.at("op")) == 0) return true;
  // A later release only adds to the fields of an operation that we have, so a key that lacks one is damaged.
  const auto has_only_names_of = [](const Fields& some, const Fields& others) {
    return std::ranges::all_of(some, [&](const auto& field) { return others.contains(field.first); });
  };
  if (!has_only_names_of(fields_of(Problem{.op = parse_op(fields.at("op")), .parts = {{{1}}}}.key()), fields))
    return false;
  try {
    return !has_only_names_of(fields, fields_of(unsettled_problem(fields).key()));
  } catch (const Error&) {
    return true;
  }
}

std::string Problem::describe(std::int64_t batch) const {
  std::string words = text("{} {}x{} K={} batch={}", name_of(op), inputs, width, max_active, batch);
  if (is_composed()) words += text(" tables={} rounding={}", text_of(parts), name_of(rounding));
  words += embedding.describe();
  if (dtype != DataType::float32) words += text(" {}", name_of(dtype));
  if (deterministic) words += " deterministic";
  if (values) words += " values";
  if (!bias && (!is_embedding() || op == Op::embedding_linear)) words += " no-bias";
  if (activation != Activation::none) words += text(" {}", name_of(activation));
  if (index_type != IndexType::int32) words += text(" {}", name_of(index_type));
  if (alignment != 16) words += text(" align={}", alignment);
  return words;
}

std::size_t ProblemHash::operator()(const Problem& p) const {
  auto hash = static_cast<std::size_t>(p.direction) + 2 * static_cast<std::size_t>(p.op);
  for (const std::int64_t field : {p.inputs, p.width, p.max_active, p.bucket}) {
    hash = hash * 0x9e3779b97f4a7c15 + static_cast<std::size_t>(field);
  }
  return hash;
}

}  // namespace sparsesmith
