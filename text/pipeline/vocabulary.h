// Tokens by spelling and by id.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/pipeline/shared_tables.h"

namespace lorafleet::text {

class Vocabulary {
 public:
  void add(std::string_view spelling, int32_t id) {
    spellings_.set(id, std::string(spelling));
    ids_.set(std::string(spelling), id);
  }

  std::optional<int32_t> find(std::string_view spelling) const { return ids_.find(spelling); }

  // Empty for an id below size() that has no token.
  const std::string& spelling(int32_t id) const { return spellings_[id]; }
  int32_t size() const { return spellings_.size(); }

  // Returns the number of entries that it still holds itself. No token may be added afterwards.
  size_t share_with(const Vocabulary& base) {
    return ids_.share_with(base.ids_) + spellings_.share_with(base.spellings_);
  }

 private:
  SharedIds ids_;
  SharedList<std::string> spellings_;
};

}  // namespace lorafleet::text
