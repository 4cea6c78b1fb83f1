// Tables that can be kept as a few differences from another's. An adapter's tokenizer is nearly always the
// base's with some tokens added or renamed.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lorafleet::text {

// A table stays whole if more than one entry in so many differs.
inline constexpr size_t kEntriesPerDifference = 8;
inline constexpr size_t kBytesPerEntry = 80;  // About.

// In both classes, share_with() ends all changes, takes a table that is whole, and returns the number of
// entries that this one still holds itself.

template <class Item>
class SharedList {
 public:
  int32_t size() const { return size_; }

  const Item& operator[](int32_t index) const {
    const auto own = differences_.empty() ? differences_.end() : differences_.find(index);
    return own != differences_.end() ? own->second : (*items_)[index];
  }

  void set(int32_t index, Item item) {
    if (index >= size_) items_->resize(size_ = index + 1);
    (*items_)[index] = std::move(item);
  }

  size_t share_with(const SharedList& base) {
    std::unordered_map<int32_t, Item> differences;
    for (int32_t index = 0; index < size_; ++index) {
      if (index >= base.size_ || (*items_)[index] != base[index])
        differences.emplace(index, (*items_)[index]);
      if (differences.size() * kEntriesPerDifference > items_->size()) return items_->size();
    }
    items_ = base.items_;
    differences_ = std::move(differences);
    return differences_.size();
  }

 private:
  std::shared_ptr<std::vector<Item>> items_ = std::make_shared<std::vector<Item>>();
  std::unordered_map<int32_t, Item> differences_;
  int32_t size_ = 0;
};

class SharedIds {
 public:
  std::optional<int32_t> find(std::string_view spelling) const {
    const auto own = differences_.empty() ? differences_.end() : differences_.find(spelling);
    if (own != differences_.end()) return own->second;
    const auto found = ids_->find(spelling);
    return found == ids_->end() ? std::nullopt : std::optional(found->second);
  }

  void set(std::string spelling, int32_t id) { (*ids_)[std::move(spelling)] = id; }

  size_t share_with(const SharedIds& base) {
    Map<std::optional<int32_t>> differences;
    for (const auto& [spelling, id] : *ids_) {
      if (base.find(spelling) != id) differences.emplace(spelling, id);
    }
    for (const auto& [spelling, id] : *base.ids_) {
      if (!ids_->contains(spelling)) differences.emplace(spelling, std::nullopt);
    }
    if (differences.size() * kEntriesPerDifference > ids_->size()) return ids_->size();
    ids_ = base.ids_;
    differences_ = std::move(differences);
    return differences_.size();
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  template <class Value>
  using Map = std::unordered_map<std::string, Value, Hash, std::equal_to<>>;

  std::shared_ptr<Map<int32_t>> ids_ = std::make_shared<Map<int32_t>>();
  Map<std::optional<int32_t>> differences_;
};

}  // namespace lorafleet::text
