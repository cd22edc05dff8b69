// Values as people type them, for the command line and the environment alike. Each function takes the name of
// the flag or variable as `what`, and throws a message that names it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sparsesmith {

/// Strips the blanks, the carriage return and the quotes that files of variables leave round a value.
std::string trimmed(std::string typed);

/// The names that a setting may have, and other words for some of them.
struct Vocabulary {
  std::vector<std::string> names;
  std::vector<std::pair<std::string, std::string>> synonyms = {};  ///< Each with the name that it stands for.

  /// The name that `typed` stands for, whatever its case, hyphens, underscores and blanks.
  std::optional<std::string> find(const std::string& typed) const;
  /// As `find`, but it throws, listing the names, if no name fits.
  std::string name_for(const std::string& typed, std::string_view what) const;
};

/// A whole number in decimal, whose digits may be grouped as in 16,384 or 16_384.
std::int64_t parse_count(const std::string& typed, std::string_view what, std::int64_t least);

/// Such as "500ms", "60 s", "2 minutes" or a bare number of seconds.
double parse_seconds(const std::string& typed, std::string_view what);

/// Such as "512M", "1.5 GiB" or a bare number of bytes. Every unit is a power of 1,024.
std::int64_t parse_bytes(const std::string& typed, std::string_view what);

/// Expands a leading ~ or ~user, which shells leave alone after `=` or `:` and within quotes.
std::string expand_home(const std::string& path, const std::string& own_home);

}  // namespace sparsesmith
