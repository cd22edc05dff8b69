// Stored text may hold anything. Each function keeps it text in one format.
#pragma once

#include <string>
#include <string_view>

namespace sparsesmith {

/// Bytes that are not UTF-8 become U+FFFD. Control characters, and those that turn the direction of writing,
/// become spaces, so that stored text cannot move a terminal's cursor or break a line.
std::string printable(std::string_view untrusted, bool keep_newlines = false);

/// Escapes text for an element's content or a quoted attribute.
std::string html_text(std::string_view untrusted, bool keep_newlines = false);

/// Escapes text for GitHub, in a table's cell too, so that it makes no link, mention or reference.
std::string markdown_text(std::string_view untrusted);

/// One quoted field. What a spreadsheet would take for a formula gets an apostrophe first.
std::string csv_text(std::string_view untrusted);

}  // namespace sparsesmith
