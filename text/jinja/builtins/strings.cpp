// Python's operations on strings, over valid UTF-8.
#include "text/jinja/builtins/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "base/strings/utf8.h"

namespace lorafleet::text::jinja {
namespace {

template <typename Predicate>
std::string_view strip_while(std::string_view text, Side side, Predicate unwanted) {
  while (side != Side::kRight && !text.empty()) {
    size_t size = 0;
    if (!unwanted(next_character(text, size))) break;
    text.remove_prefix(size);
  }
  while (side != Side::kLeft && !text.empty()) {
    size_t end = text.size();
    if (!unwanted(previous_character(text, end))) break;
    text = text.substr(0, end);
  }
  return text;
}

void push_part(Items& parts, std::string_view part) {
  check_items(parts.size() + 1);
  parts.push_back(Value::string(std::string(part)));
}

// Takes `size` bytes off one side of `text`.
std::string_view take(std::string_view& text, size_t size, Side side) {
  const std::string_view taken = text.substr(side == Side::kLeft ? 0 : text.size() - size, size);
  text = text.substr(side == Side::kLeft ? size : 0, text.size() - size);
  return taken;
}

Items split_at_spaces(std::string_view text, int64_t limit, Side from) {
  Items parts;
  for (text = strip_space(text, from); !text.empty(); text = strip_space(text, from)) {
    const size_t rest = limit-- == 0 ? 0 : strip_while(text, from, std::not_fn(is_space)).size();
    push_part(parts, take(text, text.size() - rest, from));
  }
  return parts;
}

Items split_at(std::string_view text, std::string_view separator, int64_t limit, Side from) {
  if (separator.empty()) fail("the separator is empty");
  Items parts;
  while (limit-- != 0) {
    const size_t found = from == Side::kLeft ? search(text, separator) : text.rfind(separator);
    if (found == text.npos) break;
    push_part(parts, take(text, from == Side::kLeft ? found : text.size() - found - separator.size(), from));
    take(text, separator.size(), from);
  }
  push_part(parts, text);
  return parts;
}

enum class Case { kUpper, kTitle, kLower };

// Letters such as ß and ﬁ have no capital of their own: they become the letters that they fold to.
void append_capital(std::string& text, char32_t character, Case wanted) {
  const auto code = static_cast<int32_t>(character);
  int32_t letters[4] = {code};
  utf8proc_ssize_t count = 1;
  if (utf8proc_category(code) == UTF8PROC_CATEGORY_LL) {
    count = utf8proc_decompose_char(code, letters, 4, UTF8PROC_CASEFOLD, nullptr);
    if (count == 1) letters[0] = code;
  }
  append_utf8(text, wanted == Case::kUpper ? utf8proc_toupper(letters[0]) : utf8proc_totitle(letters[0]));
  for (utf8proc_ssize_t i = 1; i < count; ++i) {
    append_utf8(text, wanted == Case::kUpper ? utf8proc_toupper(letters[i]) : letters[i]);
  }
}

bool ends_a_word(std::string_view text, size_t begin, size_t end) {
  return begin > 0 && !is_uncased(previous_character(text, begin)) &&
         (end == text.size() || is_uncased(next_character(text, end)));
}

// `case_after` gives the case of the character that follows the one it is given.
template <typename Rule>
std::string change_case(std::string_view text, Case wanted, Rule case_after) {
  std::string result;
  for (size_t end = 0; end < text.size();) {
    const size_t begin = end;
    const char32_t character = next_character(text, end);
    if (wanted != Case::kLower) {
      append_capital(result, character, wanted);
    } else if (character == U'İ') {
      result += "i\u0307";
    } else if (character == U'Σ' && ends_a_word(text, begin, end)) {
      result += "ς";
    } else {
      append_utf8(result, utf8proc_tolower(static_cast<int32_t>(character)));
    }
    wanted = case_after(character);
  }
  return result;
}

}  // namespace

bool is_space(char32_t character) {
  return is_white_space(character) || (character >= 0x1C && character <= 0x1F);
}

std::string_view strip_space(std::string_view text, Side side) { return strip_while(text, side, is_space); }

std::string_view strip(std::string_view text, const Value& characters, Side side) {
  if (characters.is(Kind::kNone)) return strip_space(text, side);
  const std::string& listed = characters.as_string();
  std::u32string set;
  for (size_t position = 0; position < listed.size();) set += next_character(listed, position);
  std::ranges::sort(set);
  return strip_while(text, side,
                     [&](char32_t character) { return std::ranges::binary_search(set, character); });
}

size_t search(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (text.empty()) return text.npos;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

Items split(std::string_view text, const Value& separator, int64_t limit, Side from) {
  limit = std::max<int64_t>(limit, -1);
  Items parts = separator.is(Kind::kNone) ? split_at_spaces(text, limit, from)
                                          : split_at(text, separator.as_string(), limit, from);
  if (from == Side::kRight) std::ranges::reverse(parts);
  return parts;
}

Items split_lines(std::string_view text) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1C\x1D\x1E\x85\x2028\x2029";
  Items lines;
  size_t begin = 0;
  for (size_t next = 0; next < text.size();) {
    const size_t end = next;
    if (kBreaks.find(next_character(text, next)) == kBreaks.npos) continue;
    if (text.substr(end).starts_with("\r\n")) ++next;
    push_part(lines, text.substr(begin, end - begin));
    begin = next;
  }
  if (begin < text.size()) push_part(lines, text.substr(begin));
  return lines;
}

Items split_characters(std::string_view text) {
  Items characters;
  while (!text.empty()) push_part(characters, take(text, inspect_utf8(text).size, Side::kLeft));
  return characters;
}

std::string replace(std::string_view text, const std::string& from, std::string_view to, int64_t limit) {
  std::string result;
  for (limit = std::max<int64_t>(limit, -1); limit != 0; --limit) {
    const size_t found = search(text, from);
    if (found == text.npos) break;
    result.append(text.substr(0, found)).append(to);
    check_bytes(result.size());
    text.remove_prefix(found + from.size());
    // The empty string is found before every character, and at the end.
    if (from.empty() && text.empty()) break;
    if (from.empty()) result += take(text, inspect_utf8(text).size, Side::kLeft);
  }
  return result.append(text);
}

std::string join(const Items& parts, std::string_view separator) {
  std::string text;
  for (const Value& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part.as_string();
    check_bytes(text.size());
  }
  return text;
}

std::string to_upper(std::string_view text) {
  return change_case(text, Case::kUpper, [](char32_t) { return Case::kUpper; });
}

std::string to_lower(std::string_view text) {
  return change_case(text, Case::kLower, [](char32_t) { return Case::kLower; });
}

std::string capitalize(std::string_view text) {
  return change_case(text, Case::kTitle, [](char32_t) { return Case::kLower; });
}

std::string to_title(std::string_view text, bool (*ends_word)(char32_t)) {
  return change_case(text, Case::kTitle,
                     [=](char32_t character) { return ends_word(character) ? Case::kTitle : Case::kLower; });
}

bool is_uncased(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT;
}

std::string escape_html(std::string_view text) {
  constexpr std::string_view kEntities[][2] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  std::string result(text);
  for (const auto& [character, entity] : kEntities) result = replace_all(result, character, entity);
  return result;
}

}  // namespace lorafleet::text::jinja
