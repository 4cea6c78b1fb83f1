// Reads the parts of a request's target.
#include "http/message.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

namespace lorafleet::http {

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + i + 1;
    uint8_t byte = 0;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

Headers Request::parameters() const {
  Headers found;
  // Clients write a query as they write a form.
  std::string spaced = query;
  std::ranges::replace(spaced, '+', ' ');
  for (std::string_view rest = spaced; !rest.empty();) {
    const std::string_view pair = rest.substr(0, rest.find('&'));
    rest.remove_prefix(std::min(rest.size(), pair.size() + 1));
    if (pair.empty()) continue;
    const std::string_view name = pair.substr(0, pair.find('='));
    found.emplace_back(percent_decoded(name),
                       percent_decoded(pair.substr(std::min(pair.size(), name.size() + 1))));
  }
  return found;
}

}  // namespace lorafleet::http
