// Reduces a decoder to what each token adds to the text, so that decoding can go token by token.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/json_file.h"

namespace lorafleet::text {

struct TokenBytes {
  std::string bytes;
  bool is_fallback_byte = false;  // Spelled like <0x0A>.

  bool operator==(const TokenBytes&) const = default;
};

class Decoder {
 public:
  enum class Place { kFirst, kLater };

  explicit Decoder(const JsonNode& stage);

  TokenBytes decode(std::string_view spelling, Place place) const;
  // How many spaces, at most, are dropped from the start of the whole text.
  int stripped_spaces() const { return stripped_spaces_; }

 private:
  struct Replacement {
    std::string from;
    std::string to;
    std::string to_in_first_token;
  };

  void add_step(const JsonNode& node);

  std::string separator_;  // Put before every token but the first.
  std::vector<Replacement> replacements_;
  bool byte_level_ = false;
  bool byte_fallback_ = false;
  bool fused_ = false;  // Later steps see one text instead of tokens.
  int stripped_spaces_ = 0;
};

}  // namespace lorafleet::text
