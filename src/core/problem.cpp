#include "core/problem.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

template <std::size_t Count>
using Names = std::array<std::string_view, Count>;

constexpr Names<2> op_names{"sparse-linear", "double-transformer"};
constexpr Names<2> direction_names{"forward", "backward"};
constexpr Names<1> data_type_names{"float32"};
constexpr Names<2> index_type_names{"int32", "int64"};
constexpr Names<4> activation_names{"none", "relu", "clipped-relu", "squared-clipped-relu"};

template <class Enum, std::size_t Count>
Enum parse_name(const Names<Count>& names, std::string_view name, std::string_view what) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    fail(Failure::invalid_argument, "unknown {} '{}'; use one of: {}", what, excerpt(name),
         join({names.begin(), names.end()}, ", "));
  }
  return static_cast<Enum>(found - names.begin());
}

void require_range(std::int64_t value, std::int64_t low, std::int64_t high, std::string_view what) {
  require(value >= low && value <= high, "{} is {}; it must be from {} to {}", what, value, low, high);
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
  std::string spelled(name);
  std::replace(spelled.begin(), spelled.end(), '_', '-');
  if (spelled == "crelu") return Activation::clipped_relu;
  if (spelled == "screlu") return Activation::squared_clipped_relu;
  return parse_name<Activation>(activation_names, spelled, "activation");
}

std::int64_t batch_bucket(std::int64_t batch) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(batch, 64))));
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
  require(alignment == 4 || alignment == 8 || alignment == 16,
          "float pointers must be aligned to 4 bytes; found an alignment of {}", alignment);
  if (op == Op::double_transformer) {
    require_range(psqt, 1, largest_width, "the number of PSQT columns");
    const std::int64_t l1 = width - psqt;
    require(l1 >= 2 && l1 % 2 == 0, "L1 is {} (width {} less {} PSQT columns); it must be even and positive",
            l1, width, psqt);
    require(!values && activation == Activation::none,
            "double-transformer takes no values and has its own activation; use sparse-linear for those");
    align_to(static_cast<std::uintptr_t>(l1 / 2) * sizeof(float));
  } else {
    require(psqt == 0, "only double-transformer has PSQT columns, but {} were given", psqt);
  }
  align_to(static_cast<std::uintptr_t>(width) * sizeof(float));
  bucket = batch_bucket(batch);
}

std::string Problem::shape_key() const {
  return text(
      "op={} direction={} dtype={} index={} inputs={} width={} psqt={} max_active={} values={:d} bias={:d} "
      "activation={} alignment={}",
      name_of(op), name_of(direction), name_of(dtype), name_of(index_type), inputs, width, psqt, max_active,
      values, bias, name_of(activation), alignment);
}

std::string Problem::key() const {
  return text("{} bucket={}", shape_key(), bucket);
}

Problem Problem::parse(std::string_view key) {
  std::map<std::string, std::string> fields;
  for (const std::string& field : split(key, ' ')) {
    const auto parts = split(field, '=');
    if (parts.size() == 2) fields[parts[0]] = parts[1];
  }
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
  problem.settle(number("bucket"));
  require(problem.key() == key, "'{}' is not a problem key", excerpt(key));
  return problem;
}

std::string Problem::describe(std::int64_t batch) const {
  std::string words = text("{} {}x{} K={} batch={}", name_of(op), inputs, width, max_active, batch);
  if (values) words += " values";
  if (!bias) words += " no-bias";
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
