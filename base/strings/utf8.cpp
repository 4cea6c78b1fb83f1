// Reads, writes, checks and repairs UTF-8.
#include "base/strings/utf8.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"

namespace lorafleet {

Utf8Unit inspect_utf8(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {Utf8Unit::Kind::kCharacter, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Unit::Kind::kInvalid, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {Utf8Unit::Kind::kUnfinished, i};
    const int byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) return {Utf8Unit::Kind::kInvalid, i};
    low = 0x80;
    high = 0xBF;
  }
  return {Utf8Unit::Kind::kCharacter, size};
}

size_t valid_utf8_prefix(std::string_view bytes) {
  size_t position = 0;
  while (position < bytes.size()) {
    const Utf8Unit unit = inspect_utf8(bytes.substr(position));
    if (unit.kind != Utf8Unit::Kind::kCharacter) break;
    position += unit.size;
  }
  return position;
}

void require_utf8(std::string_view text, std::string_view what) {
  const size_t valid = valid_utf8_prefix(text);
  if (valid == text.size()) return;
  throw InputError(fmt::format("{} is not valid UTF-8: byte 0x{:02X} at offset {}", what,
                               static_cast<unsigned char>(text[valid]), valid));
}

std::string_view as_text(std::string_view bytes, std::string_view what) {
  const size_t end = std::min(valid_utf8_prefix(bytes), bytes.find('\0'));
  if (end == bytes.size()) return without_byte_order_mark(bytes);
  throw InputError(fmt::format(
      "{} is not UTF-8 text at byte {}; save it as UTF-8, not UTF-16 or another encoding", what, end));
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Utf8Unit unit = inspect_utf8(bytes);
    text += unit.kind == Utf8Unit::Kind::kCharacter ? bytes.substr(0, unit.size) : kReplacementCharacter;
    bytes.remove_prefix(unit.size);
  }
  return text;
}

void append_utf8(std::string& text, char32_t character) {
  constexpr char32_t kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
  const int trailing = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads[trailing] | character >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (character >> (6 * i) & 0x3F));
}

char32_t next_character(std::string_view text, size_t& position) {
  const auto lead = static_cast<unsigned char>(text[position++]);
  if (lead < 0x80) return lead;
  const int trailing = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  char32_t character = lead & (0x3F >> trailing);
  for (int i = 0; i < trailing && position < text.size(); ++i) {
    character = character << 6 | (text[position++] & 0x3F);
  }
  return character;
}

char32_t previous_character(std::string_view text, size_t& position) {
  --position;
  while (position > 0 && is_continuation(text[position])) --position;
  size_t start = position;
  return next_character(text, start);
}

size_t count_characters(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

bool is_white_space(char32_t character) {
  constexpr std::u32string_view kOthers = U"\x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  if (character < 0x80) return character == ' ' || (character >= '\t' && character <= '\r');
  return (character >= 0x2000 && character <= 0x200A) || kOthers.find(character) != kOthers.npos;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = text.find(from); found != text.npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

}  // namespace lorafleet
