// Python's operations on strings, over valid UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

enum class Side { kLeft, kRight, kBoth };

bool is_space(char32_t character);
std::string_view strip_space(std::string_view text, Side side);
// `characters` is a string, or none for white space.
std::string_view strip(std::string_view text, const Value& characters, Side side);

// In linear time, unlike std::string::find: both strings may come from a request.
size_t search(std::string_view text, std::string_view part);
// A negative `limit` means none. A `separator` of none means runs of white space.
Items split(std::string_view text, const Value& separator, int64_t limit, Side from);
Items split_lines(std::string_view text);
Items split_characters(std::string_view text);
std::string replace(std::string_view text, const std::string& from, std::string_view to, int64_t limit);
// `parts` are strings.
std::string join(const Items& parts, std::string_view separator);

std::string to_upper(std::string_view text);
std::string to_lower(std::string_view text);
std::string capitalize(std::string_view text);
// Capitalizes after each character for which `ends_word` holds.
std::string to_title(std::string_view text, bool (*ends_word)(char32_t));
bool is_uncased(char32_t character);

std::string escape_html(std::string_view text);

}  // namespace lorafleet::text::jinja
