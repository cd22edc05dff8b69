#include "core/option.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"

namespace sparsesmith {
namespace {

template <class T>
Option with(Option option, T Option::* member, std::type_identity_t<T> value) {
  option.*member = std::move(value);
  return option;
}

template <class T>
std::int64_t read_as(const char* from) {
  T value{};
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write_as(char* to, std::int64_t number) {
  const auto value = static_cast<T>(number);
  std::memcpy(to, &value, sizeof value);
}

}  // namespace

Option Option::constant(std::string name, Kind kind, std::string value, InKey in_key) {
  Option option;
  option.json_field = option.name = std::move(name);
  option.kind = kind;
  option.default_value = std::move(value);
  option.in_key = in_key;
  return option;
}

Option Option::with_help(std::string sentence) const {
  return with(*this, &Option::help, std::move(sentence));
}

Option Option::by_default(std::string value) const {
  return with(*this, &Option::default_value, std::move(value));
}

Option Option::keyed(InKey when) const {
  return with(*this, &Option::in_key, when);
}

Option Option::reported_as(std::string field) const {
  return with(*this, &Option::json_field, std::move(field));
}

Option Option::implying_operation() const {
  return with(*this, &Option::implies_operation, true);
}

std::string Option::flag_name() const {
  std::string flag = (kind == Kind::flag && default_value == "1" ? "--no-" : "--") + json_field;
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::int64_t Option::number(const void* problem) const {
  if (is_constant()) return parse_integer(*default_value).value_or(0);
  const char* member = static_cast<const char*>(problem) + offset;
  return bytes == 8   ? read_as<std::int64_t>(member)
         : bytes == 4 ? read_as<int>(member)
                      : read_as<std::uint8_t>(member);
}

std::string Option::get(const void* problem) const {
  if (is_constant()) return *default_value;
  if (kind == Kind::text) return format_(static_cast<const char*>(problem) + offset);
  return kind == Kind::word ? words.at(static_cast<std::size_t>(number(problem)))
                            : std::to_string(number(problem));
}

void Option::set(void* problem, std::string_view value) const {
  if (is_constant())
    return require(value == *default_value, "{} is '{}', but it is always '{}'", name, excerpt(value),
                   *default_value);
  char* member = static_cast<char*>(problem) + offset;
  if (kind == Kind::text) return parse_(member, value);
  std::int64_t number = parse_integer(value).value_or(-1);
  if (kind == Kind::word) {
    number = std::ranges::find(words, value) - words.begin();
    require(number < std::ssize(words), "unknown {} '{}'; use one of: {}", name, excerpt(value),
            join(words, ", "));
  }
  if (kind == Kind::flag) number = number == 1 ? 1 : 0;
  if (bytes == 4) number = std::clamp<std::int64_t>(number, INT32_MIN, INT32_MAX);
  (bytes == 8 ? write_as<std::int64_t> : bytes == 4 ? write_as<int> : write_as<std::uint8_t>)(member, number);
}

}  // namespace sparsesmith
