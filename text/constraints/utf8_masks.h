// Which tokens keep a text well-formed. xgrammar's character classes also take overlong forms and surrogates,
// which would reach the client as several U+FFFD.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::text {

class Utf8Masks {
 public:
  explicit Utf8Masks(const std::vector<std::string>& tokens);

  // A bit for each token. `unfinished` is the start of a character, or empty between characters.
  const std::vector<uint32_t>& after(std::string_view unfinished) const;

 private:
  // One start of each kind: 0 to 3 bytes are missing, or the second byte has a narrower range.
  static constexpr std::array<std::string_view, 8> kStarts = {"",     "\xC2", "\xE1", "\xF1",
                                                              "\xE0", "\xED", "\xF0", "\xF4"};

  std::array<std::vector<uint32_t>, kStarts.size()> masks_;
};

}  // namespace lorafleet::text
