// Tokens that are cut out of the text whole, before the model sees it.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/json_file.h"

namespace lorafleet::text {

struct AddedToken {
  static AddedToken parse(const JsonNode& node);

  std::string content;
  bool special = false;      // skip_special_tokens drops it.
  bool normalized = false;   // Sought in normalized text, and normalized itself.
  bool single_word = false;  // Not recognized inside a word.
  bool lstrip = false;       // Swallows the white space before it,
  bool rstrip = false;       // or after it.
};

// Finds added tokens: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  void add(const AddedToken& token, int32_t id);

  // Appends the tokens in `text` to `ids`, and calls `on_text` in its turn for each stretch between them.
  void split(std::string_view text, std::vector<int32_t>& ids,
             const std::function<void(std::string_view)>& on_text) const;

 private:
  struct Entry {
    AddedToken token;
    int32_t id;
  };

  const Entry* longest_at(std::string_view text) const;

  // A trie of bytes, whose root is node 0.
  std::unordered_map<size_t, size_t> edges_;  // node << 8 | byte, to the next node.
  std::vector<std::optional<Entry>> nodes_ = {std::nullopt};
  std::bitset<256> first_bytes_;
};

}  // namespace lorafleet::text
