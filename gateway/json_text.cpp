// Quotes and measures UTF-8 text.
#include "gateway/json_text.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>

namespace lorafleet::gateway {
namespace {

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

}  // namespace

std::string json_string(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    int32_t code = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    if (length < 0) {
      json += "\\ufffd";
    } else if (code == '"' || code == '\\') {
      json += {'\\', text[0]};
    } else if (code == '\n') {
      json += "\\n";
    } else if (code < 0x20 || code == 0x85 || code == 0x2028 || code == 0x2029) {
      // Clients that split events with Python's splitlines() take the last three for line ends.
      json += fmt::format("\\u{:04x}", code);
    } else {
      json += text.substr(0, length);
    }
    text.remove_prefix(length < 0 ? 1 : length);
  }
  json += '"';
  return json;
}

std::string clipped(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return std::string(text);
  while (max_bytes > 0 && !starts_character(text[max_bytes])) --max_bytes;
  return std::string(text.substr(0, max_bytes)) + "...";
}

int count_characters(std::string_view text) { return std::ranges::count_if(text, starts_character); }

}  // namespace lorafleet::gateway
