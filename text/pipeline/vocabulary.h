// Tokens by spelling and by id.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lorafleet::text {

class Vocabulary {
 public:
  void add(std::string_view spelling, int32_t id) {
    if (id >= size()) spellings_.resize(id + 1);
    spellings_[id] = spelling;
    ids_[spellings_[id]] = id;
  }

  std::optional<int32_t> find(std::string_view spelling) const {
    const auto found = ids_.find(spelling);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  // Empty for an id below size() that has no token.
  const std::string& spelling(int32_t id) const { return spellings_[id]; }
  int32_t size() const { return static_cast<int32_t>(spellings_.size()); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, int32_t, Hash, std::equal_to<>> ids_;
  std::vector<std::string> spellings_;
};

}  // namespace lorafleet::text
