#include "core/problem.hpp"

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "core/registry.hpp"

namespace sparsesmith {
namespace {

using Words = std::array<std::size_t, sizeof(Problem::OptionBytes) / sizeof(std::size_t)>;

constexpr std::array<std::string_view, 2> direction_names{"forward", "backward"};
constexpr std::array<std::string_view, 3> data_type_names{"float32", "float16", "bfloat16"};

void require_range(std::int64_t value, std::int64_t low, std::int64_t high, std::string_view what) {
  require(value >= low && value <= high, "{} is {}; it must be from {} to {}", what, value, low, high);
}

OptionValues fields_of(std::string_view key) {
  OptionValues fields;
  for (const std::string& field : split(key, ' ')) {
    const auto parts = split(field, '=');
    if (parts.size() == 2) fields[parts[0]] = parts[1];
  }
  return fields;
}

}  // namespace

std::string_view name_of(Direction direction) {
  return direction_names.at(static_cast<std::size_t>(direction));
}

std::string_view name_of(DataType type) {
  return data_type_names.at(static_cast<std::size_t>(type));
}

std::int64_t batch_bucket(std::int64_t batch) {
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(batch, 64))));
}

Option dtype_option() {
  return Option::word("dtype", &ProblemBase::dtype, {data_type_names.begin(), data_type_names.end()},
                      {{"fp32", "float32"},
                       {"f32", "float32"},
                       {"float", "float32"},
                       {"single", "float32"},
                       {"fp16", "float16"},
                       {"f16", "float16"},
                       {"half", "float16"},
                       {"bf16", "bfloat16"}})
      .with_help("float32 (default), float16 or bfloat16");
}

Option alignment_option() {
  return Option::count("alignment", &ProblemBase::alignment, 1, 16).by_default("16");
}

int ProblemBase::rows_per_item() const {
  return op->declared.rows_per_item;
}

void ProblemBase::align_to(std::uintptr_t bytes) {
  while (bytes % static_cast<unsigned>(alignment) != 0) alignment /= 2;
}

void Problem::keep_only_options() {
  // Whole words take an eighth of the steps, and the compiler does not vectorise a loop over the bytes.
  Words words = std::bit_cast<Words>(options_);
  const Words mask = std::bit_cast<Words>(op->option_mask());
  for (std::size_t i = 0; i < words.size(); ++i) words[i] &= mask[i];
  options_ = std::bit_cast<OptionBytes>(words);
}

std::size_t Problem::hash() const {
  const auto words = std::bit_cast<Words>(options_);
  auto hash = static_cast<std::size_t>(bucket) + static_cast<std::size_t>(direction);
  // The terms are independent of each other, so their multiplications overlap.
  for (std::size_t i = 0; i < words.size(); ++i) hash += words[i] * ((2 * i + 1) * 0x9e3779b97f4a7c15);
  return hash;
}

Problem Problem::from(const Operation& operation, const OptionValues& values) {
  Problem problem;
  problem.op = &operation;
  for (const Option& option : operation.declared.options) {
    const auto given = values.find(option.name);
    require(given != values.end() || option.default_value, "{} is missing", option.name);
    option.set(&problem, given != values.end() ? given->second : *option.default_value);
  }
  return problem;
}

Problem Problem::from(std::string_view fields) {
  OptionValues values = fields_of(fields);
  const std::string direction = values.contains("direction") ? values["direction"] : "forward";
  require(std::ranges::count(direction_names, direction) > 0, "unknown direction '{}'", excerpt(direction));
  return from(operation_named(values["op"]), values)
      .facing(direction == "forward" ? Direction::forward : Direction::backward);
}

std::span<const Direction> Problem::directions() const {
  return std::span(both_directions).first(op->has_backward(*this) ? 2 : 1);
}

Problem Problem::facing(Direction other) const {
  Problem turned = *this;
  turned.direction = other;
  return turned;
}

void Problem::validate(std::int64_t batch) {
  require(alignment >= element_bytes() && alignment <= 16 &&
              std::has_single_bit(static_cast<unsigned>(alignment)),
          "{} pointers must be aligned to {} bytes; found an alignment of {}", name_of(dtype),
          element_bytes(), alignment);
  for (const Option* option : op->counts())
    require_range(option->number(this), option->low, option->high, option->name);
  require_range(batch, 0, largest_batch, "the batch");
  op->normalise(*this);
  bucket = batch_bucket(batch);
}

std::string Problem::shape_key() const {
  std::string key = text("op={} direction={}", op->name(), name_of(direction));
  for (const Option& option : op->declared.options) {
    const std::string value = option.get(this);
    if (option.in_key == Option::InKey::always ||
        (option.in_key == Option::InKey::unless_default && value != option.default_value))
      key += text(" {}={}", option.name, value);
  }
  return key;
}

std::string Problem::key() const {
  return text("{} bucket={}", shape_key(), bucket);
}

Problem Problem::parse(std::string_view key) {
  Problem problem = from(key);
  problem.validate(parse_integer(fields_of(key)["bucket"]).value_or(-1));
  require(problem.key() == key, "'{}' is not a problem key", excerpt(key));
  return problem;
}

bool Problem::is_from_later_release(std::string_view key) {
  OptionValues fields = fields_of(key);
  const bool is_well_formed =
      key.starts_with("op=") && fields.size() == split(key, ' ').size() &&
      std::ranges::all_of(key, [](char c) { return c >= ' ' && c <= '~'; }) &&
      std::ranges::none_of(fields, [](const auto& field) { return field.second.empty(); });
  if (!is_well_formed) return false;
  if (std::ranges::count(operation_names(), fields.at("op")) == 0) return true;
  // A later release only adds to the fields of an operation that we have, so a key that lacks one is damaged.
  const auto lacks = [&](const Option& option) {
    return option.in_key == Option::InKey::always && !fields.contains(option.name);
  };
  if (!fields.contains("direction") || !fields.contains("bucket") ||
      std::ranges::any_of(operation_named(fields.at("op")).declared.options, lacks))
    return false;
  try {
    for (const auto& [name, value] : fields_of(from(key).key())) fields.erase(name);
    return !fields.empty();
  } catch (const Error&) {
    return true;
  }
}

std::string Problem::describe(std::int64_t batch) const {
  return op->describe(*this, batch);
}

}  // namespace sparsesmith
