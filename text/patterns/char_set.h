// A set of Unicode characters.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

namespace lorafleet::text {

class CharSet {
 public:
  using Span = std::pair<char32_t, char32_t>;  // The first and the last.
  static constexpr char32_t kLast = 0x10FFFF;

  CharSet() = default;
  CharSet(char32_t first, char32_t last) : ranges_{{first, last}} {}
  static CharSet all() { return {0, kLast}; }
  static CharSet of(std::string_view ascii) {
    CharSet set;
    for (const char32_t character : ascii) set = set | CharSet(character, character);
    return set;
  }

  const std::vector<Span>& ranges() const { return ranges_; }  // Sorted, with gaps between them.
  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t character) const {
    const auto found = std::ranges::lower_bound(ranges_, character, {}, &Span::second);
    return found != ranges_.end() && found->first <= character;
  }

  CharSet operator|(const CharSet& other) const {
    std::vector<Span> both;
    std::ranges::merge(ranges_, other.ranges_, std::back_inserter(both));
    CharSet joined;
    for (const Span& span : both) {
      if (joined.empty() || span.first > joined.ranges_.back().second + 1) joined.ranges_.push_back(span);
      joined.ranges_.back().second = std::max(joined.ranges_.back().second, span.second);
    }
    return joined;
  }
  CharSet operator~() const {
    CharSet rest;
    char32_t next = 0;
    for (const auto& [first, last] : ranges_) {
      if (first > next) rest.ranges_.emplace_back(next, first - 1);
      next = last + 1;
    }
    if (next <= kLast) rest.ranges_.emplace_back(next, kLast);
    return rest;
  }
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<Span> ranges_;
};

}  // namespace lorafleet::text
