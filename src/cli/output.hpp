#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace sparsesmith::cli {

/// Writes a result to standard output. Throws if that fails.
void print(std::string_view result);

/// Has `fill` make a temporary file beside `path`, and then renames it, so that a failure leaves what was
/// there as it was.
void replace_file(const std::string& path, const std::function<void(const std::string& temporary)>& fill);

/// To standard output if `path` is empty or "-", and otherwise as `replace_file` does. Refuses to write over
/// a database.
void write_output(const std::string& path, std::string_view content);

}  // namespace sparsesmith::cli
