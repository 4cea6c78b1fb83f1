// Quotes and clips UTF-8 text.
#include "gateway/api/json_text.h"

#include <fmt/format.h>

namespace lorafleet::gateway {

std::string json_string(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    if (text[0] >= ' ' && text[0] <= '~' && text[0] != '"' && text[0] != '\\') {
      json += text[0];
      text.remove_prefix(1);
      continue;
    }
    const Utf8Unit unit = inspect_utf8(text);
    const bool is_whole = unit.kind == Utf8Unit::Kind::kCharacter;
    size_t length = 0;
    const uint32_t code = is_whole ? next_character(text, length) : 0;
    if (!is_whole) {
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
    text.remove_prefix(is_whole ? length : 1);
  }
  json += '"';
  return json;
}

std::string clipped(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return std::string(text);
  while (max_bytes > 0 && is_continuation(text[max_bytes])) --max_bytes;
  return std::string(text.substr(0, max_bytes)) + "...";
}

}  // namespace lorafleet::gateway
