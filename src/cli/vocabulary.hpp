// The words that flags accept.
#pragma once

#include <optional>
#include <string>

#include "core/option.hpp"
#include "runtime/spelling.hpp"

namespace sparsesmith::cli {

/// The vocabulary of a flag that takes a word, such as --dtype.
Vocabulary vocabulary_of(std::string_view flag);

/// Gives a typed value of an operation's option as a problem key has it. It throws, naming the flag, on a bad
/// one.
std::string value_for(const Option& option, const std::string& typed);

/// A config, or one of its parameters, in lower case, without blanks, and with underscores for hyphens.
std::string config_text_for(const std::string& typed);

/// "cpu", "all", "cuda" or "cuda:N" for any usual way of naming a device; nothing for other text.
std::optional<std::string> device_name_for(const std::string& typed);

}  // namespace sparsesmith::cli
