// Pieces of JSON text. Replies are written directly, since a stream sends one a token.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/strings/utf8.h"

namespace lorafleet::gateway {

// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

// Adds an item to the inside of a JSON array or object.
inline void append_item(std::string& items, std::string_view item) {
  if (!items.empty()) items += ',';
  items += item;
}

inline std::string json_strings(const std::vector<std::string>& texts) {
  std::string items;
  for (const std::string& text : texts) append_item(items, json_string(text));
  return "[" + items + "]";
}

// The start of a value that a client sent, short enough for an error message.
std::string clipped(std::string_view text, size_t max_bytes = 120);

}  // namespace lorafleet::gateway
