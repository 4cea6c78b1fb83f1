// Values by key, in the order of their last use, each with a size. The owner decides when to drop the oldest.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <type_traits>
#include <unordered_map>
#include <variant>

namespace lorafleet {

template <class Key, class Value = std::monostate>
class Lru {
 public:
  Lru() = default;
  Lru(Lru&&) noexcept = default;  // A copy would point into the original.
  Lru& operator=(Lru&&) noexcept = default;

  size_t size() const { return entries_.size(); }
  bool contains(const Key& key) const { return entries_.contains(key); }

  // Counts as a use. Null if the key is absent.
  Value* use(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    order_.splice(order_.end(), order_, found->second.place);
    return &found->second.value;
  }

  // Replaces what the key had.
  Value& put(const Key& key, Value value = {}, uint64_t size = 1) {
    erase(key);
    auto& [stored_key, entry] = *entries_.emplace(key, Entry{std::move(value), size}).first;
    entry.place = order_.insert(order_.end(), &stored_key);
    total_size_ += size;
    return entry.value;
  }

  void erase(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return;
    total_size_ -= found->second.size;
    order_.erase(found->second.place);
    entries_.erase(found);
  }

  // Drops the oldest until `size` more fits in `capacity`, or none is left. `on_drop` gets each key.
  template <class OnDrop>
  void make_room(uint64_t size, uint64_t capacity, const OnDrop& on_drop) {
    while (!order_.empty() && total_size_ + size > capacity) {
      on_drop(*order_.front());
      erase(*order_.front());
    }
  }
  void make_room(uint64_t size, uint64_t capacity) {
    make_room(size, capacity, [](const Key&) {});
  }

 private:
  struct Entry {
    Value value;
    uint64_t size = 0;
    typename std::list<const Key*>::iterator place;
  };
  static constexpr bool kHashable = std::is_default_constructible_v<std::hash<Key>>;

  std::conditional_t<kHashable, std::unordered_map<Key, Entry>, std::map<Key, Entry>> entries_;
  std::list<const Key*> order_;  // The oldest first.
  uint64_t total_size_ = 0;
};

}  // namespace lorafleet
