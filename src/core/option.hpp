#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace sparsesmith {

/// Values of options by name, each in the text that a problem key uses.
using OptionValues = std::map<std::string, std::string>;

/// One option of an operation. From this declaration come its part of the problem key, the key's parser, its
/// flag on the command line, and its field in JSON reports.
struct Option {
  enum class Kind { count, flag, word, text };
  enum class InKey { always, unless_default, never };
  using Synonyms = std::vector<std::pair<std::string, std::string>>;

  /// These four bind an option to a member of the operation's problem struct.
  template <class P, class Integer>
  static Option count(std::string name, Integer P::* member, std::int64_t low, std::int64_t high) {
    static_assert(std::is_signed_v<Integer> && sizeof(Integer) >= sizeof(int));
    Option option = bound(std::move(name), Kind::count, member);
    option.low = low;
    option.high = high;
    return option;
  }

  template <class P>
  static Option flag(std::string name, bool P::* member) {
    return bound(std::move(name), Kind::flag, member).by_default("0");
  }

  /// `words` name the enumerators in order. The first is the default.
  template <class P, class Enum>
  static Option word(std::string name, Enum P::* member, std::vector<std::string> words,
                     Synonyms synonyms = {}) {
    static_assert(sizeof(Enum) == 1);
    Option option = bound(std::move(name), Kind::word, member).by_default(words.front());
    option.words = std::move(words);
    option.synonyms = std::move(synonyms);
    return option;
  }

  /// T must have no padding, and its text no blank or equals sign.
  template <class P, class T>
  static Option text(std::string name, T P::* member, std::string (*format)(const T&),
                     T (*parse)(std::string_view)) {
    static_assert(std::has_unique_object_representations_v<T>);
    Option option = bound(std::move(name), Kind::text, member);
    option.format_ = [=](const void* value) { return format(*static_cast<const T*>(value)); };
    option.parse_ = [=](void* value, std::string_view typed) { *static_cast<T*>(value) = parse(typed); };
    return option;
  }

  /// An option with one value and no member. It keeps a field that released keys or reports have.
  static Option constant(std::string name, Kind kind, std::string value, InKey in_key);

  /// Each of these gives a copy with one thing changed. An option has a flag only if it has help.
  Option with_help(std::string sentence) const;
  Option by_default(std::string value) const;
  Option keyed(InKey when) const;
  Option reported_as(std::string field) const;
  Option implying_operation() const;

  /// The flag is the JSON field's name with hyphens. A switch that is on by default has "no-" before that.
  std::string flag_name() const;
  bool is_constant() const { return bytes == 0; }

  /// Each takes the start of a problem. `number` is a count's value, a switch's, or a word's position.
  std::int64_t number(const void* problem) const;
  std::string get(const void* problem) const;
  /// Throws on a value of the wrong form, but checks no range.
  void set(void* problem, std::string_view value) const;

  std::string name, json_field, help;
  Kind kind = Kind::count;
  std::optional<std::string> default_value;  ///< Without one, the option must be given.
  std::int64_t low = 0, high = 0;            ///< The range of a count.
  std::vector<std::string> words;
  Synonyms synonyms;  ///< The command line also takes these, each for the word beside it.
  /// An option that is added after its operation's release takes `unless_default`, so that old keys stand.
  InKey in_key = InKey::always;
  bool implies_operation = false;  ///< Whether its flag, without --op, selects its operation.
  std::size_t offset = 0, bytes = 0;

 private:
  template <class P, class T>
  static Option bound(std::string name, Kind kind, T P::* member) {
    const P probe{};
    Option option;
    option.json_field = option.name = std::move(name);
    option.kind = kind;
    option.offset = static_cast<std::size_t>(reinterpret_cast<const char*>(&(probe.*member)) -
                                             reinterpret_cast<const char*>(&probe));
    option.bytes = sizeof(T);
    return option;
  }

  std::function<std::string(const void*)> format_;
  std::function<void(void*, std::string_view)> parse_;
};

}  // namespace sparsesmith
