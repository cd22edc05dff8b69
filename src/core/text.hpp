#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sparsesmith {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format, with fmt's implementation compiled into one file. Never depends on the locale.
template <class... T>
std::string text(fmt::format_string<T...> pattern, T&&... arguments) {
#if FMT_VERSION >= 100000
  return format_erased(pattern.get(), fmt::make_format_args(arguments...));
#else
  return format_erased(pattern, fmt::make_format_args(arguments...));
#endif
}

/// ASCII letters only, whatever the locale.
std::string lower_case(std::string_view words);

std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::vector<std::string> split(std::string_view whole, char separator);

/// Gives nothing unless all of `digits` is one decimal integer.
std::optional<std::int64_t> parse_integer(std::string_view digits);

/// A short, printable form of text that came from a file, for use in a message.
std::string excerpt(std::string_view untrusted);

/// 128-bit FNV-1a in hexadecimal. It tells versions apart and finds damage; it does not resist forgery.
std::string digest(std::string_view bytes);

}  // namespace sparsesmith
