#include "report/escape.hpp"

#include <utility>

#include "core/text.hpp"
#include "report/json.hpp"

namespace sparsesmith {
namespace {

/// Gives the bytes of the control character with which well-formed UTF-8 starts, or 0 if it starts with
/// another.
std::size_t control_bytes(std::string_view utf8) {
  for (const auto& [low, high] : {std::pair<std::string_view, std::string_view>({"\0", 1}, "\x1f"),
                                  {"\x7f", "\x7f"},
                                  {"\xc2\x80", "\xc2\x9f"},
                                  {"\xe2\x80\xa8", "\xe2\x80\xae"},
                                  {"\xe2\x81\xa6", "\xe2\x81\xa9"}}) {
    if (const std::string_view start = utf8.substr(0, low.size()); start >= low && start <= high)
      return low.size();
  }
  return 0;
}

bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

}  // namespace

std::string printable(std::string_view untrusted, bool keep_newlines) {
  // The JSON library replaces the bytes that are not UTF-8.
  auto shown = Json::parse(line_text(untrusted)).get<std::string>();
  for (std::size_t i = 0; i < shown.size(); ++i) {
    const std::size_t bytes = control_bytes(std::string_view(shown).substr(i));
    if (bytes > 0 && !(keep_newlines && shown[i] == '\n')) shown.replace(i, bytes, " ");
  }
  return shown;
}

std::string html_text(std::string_view untrusted, bool keep_newlines) {
  std::string escaped;
  for (const char c : printable(untrusted, keep_newlines)) {
    escaped += c == '<'    ? "&lt;"
               : c == '>'  ? "&gt;"
               : c == '&'  ? "&amp;"
               : c == '"'  ? "&quot;"
               : c == '\'' ? "&#39;"
                           : std::string(1, c);
  }
  return escaped;
}

std::string markdown_text(std::string_view untrusted) {
  constexpr std::string_view special = "<>&\"'|*_[]`~\\$!", unseen_space = "&#8203;";
  const std::string shown = printable(untrusted);
  std::string escaped;
  for (std::size_t i = 0; i < shown.size(); ++i) {
    const char c = shown[i], before = i > 0 ? shown[i - 1] : ' ',
               after = i + 1 < shown.size() ? shown[i + 1] : ' ';
    const bool within_word = c == '_' && is_alphanumeric(before) && is_alphanumeric(after);
    escaped +=
        special.find(c) == std::string_view::npos || within_word ? std::string(1, c) : text("&#{};", int{c});
    // GitHub finds mentions, references, links and emoji in the text that results, so those are broken up.
    if (c == '@' || c == '#' ||
        (c == ':' && after != ' ' && !(is_alphanumeric(before) && is_alphanumeric(after))) ||
        (after == '.' && (c == 'w' || c == 'W')))
      escaped += unseen_space;
  }
  return escaped;
}

std::string csv_text(std::string_view untrusted) {
  const std::string shown = printable(untrusted);
  std::string field = "\"";
  // A spreadsheet may be set to split at semicolons, so what follows one is guarded too.
  bool at_start = true;
  for (const char c : shown) {
    if (at_start && (c == '=' || c == '+' || c == '-' || c == '@')) field += '\'';
    field.append(c == '"' ? 2 : 1, c);
    at_start = c == ';' || (at_start && (c == ' ' || c == '"'));
  }
  return field + '"';
}

}  // namespace sparsesmith
