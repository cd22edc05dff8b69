#include "report/escape.hpp"

#include <utility>

#include "core/text.hpp"

namespace sparsesmith {
namespace {

/// The first character and its length in bytes; the length is 0 if the bytes are not UTF-8.
std::pair<char32_t, std::size_t> first_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t length = lead >= 0xf8 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 0;
  if (length == 0 || length > bytes.size()) return {0, 0};
  char32_t code = lead & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(bytes[i]);
    if (next >> 6 != 2) return {0, 0};
    code = code << 6 | (next & 0x3fU);
  }
  const char32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  return {code, code < least || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length};
}

bool is_control(char32_t code) {
  return code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

}  // namespace

std::string printable(std::string_view untrusted, bool keep_newlines) {
  std::string shown;
  shown.reserve(untrusted.size());
  while (!untrusted.empty()) {
    const auto [code, length] = first_character(untrusted);
    const bool is_blank = is_control(code) && !(keep_newlines && code == '\n');
    shown += length == 0 ? "\xef\xbf\xbd" : is_blank ? " " : untrusted.substr(0, length);
    untrusted.remove_prefix(length == 0 ? 1 : length);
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
