// Reads, writes, checks and repairs UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lorafleet {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// What the bytes at the start of a string are. The size of a broken character is that of its longest
// well-formed beginning, and at least 1.
struct Utf8Unit {
  enum class Kind { kCharacter, kUnfinished, kInvalid };
  Kind kind;
  size_t size;
};

// `bytes` is not empty.
Utf8Unit inspect_utf8(std::string_view bytes);
size_t valid_utf8_prefix(std::string_view bytes);
// Throws InputError naming `what` and the first bad byte.
void require_utf8(std::string_view text, std::string_view what);
// A file's or a stream's content, without its byte-order mark. Throws InputError unless it is UTF-8 text.
std::string_view as_text(std::string_view bytes, std::string_view what);
std::string_view without_byte_order_mark(std::string_view text);
// Each broken character becomes one U+FFFD.
std::string repair_utf8(std::string_view bytes);

void append_utf8(std::string& text, char32_t character);

// The functions below take valid UTF-8.
inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }
// Reads the character at `position` and moves past it.
char32_t next_character(std::string_view text, size_t& position);
// Moves back to the character that ends at `position` and reads it.
char32_t previous_character(std::string_view text, size_t& position);
size_t count_characters(std::string_view text);
// Unicode's White_Space property.
bool is_white_space(char32_t character);

// `from` is not empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace lorafleet
