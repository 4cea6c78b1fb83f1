// Byte-pair merging: joins neighbouring tokens, best pair first, in O(n log n).
#include "text/pipeline/merges.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace lorafleet::text {
namespace {

std::pair<std::string_view, std::string_view> parse_pair(const JsonNode& merge) {
  if (merge.is_string()) {
    const std::string_view text = merge.string();
    const size_t space = text.find(' ');
    if (space == text.npos) merge.fail(fmt::format("'{}' is not two tokens with a space between", text));
    return {text.substr(0, space), text.substr(space + 1)};
  }
  const std::vector<JsonNode> parts = merge.elements();
  if (parts.size() != 2) merge.fail(fmt::format("a merge has {} tokens instead of 2", parts.size()));
  return {parts[0].string(), parts[1].string()};
}

}  // namespace

Merges::Merges(const JsonNode& list, const Vocabulary& vocabulary) : ends_(vocabulary.size()) {
  for (int32_t id = 0; id < vocabulary.size(); ++id) {
    const std::string& spelling = vocabulary.spelling(id);
    if (!spelling.empty())
      ends_[id] = {static_cast<uint8_t>(spelling.front()), static_cast<uint8_t>(spelling.back())};
  }
  const auto id_of = [&](std::string_view spelling) {
    const std::optional<int32_t> id = vocabulary.find(spelling);
    if (!id) list.fail(fmt::format("the token '{}' is not in the vocabulary", spelling));
    return *id;
  };
  const std::vector<JsonNode> merges = list.elements();
  rules_.resize(std::bit_ceil(2 * merges.size() + 1));
  uint32_t priority = 0;
  for (const JsonNode& merge : merges) {
    const auto [left, right] = parse_pair(merge);
    const Rule rule{id_of(left), id_of(right), priority++, id_of(std::string(left).append(right))};
    rules_[place_of(rule.left, rule.right)] = rule;
    joinable_.set(seam(rule.left, rule.right));
  }
}

// The place of this pair's rule, or the empty one where it would go.
size_t Merges::place_of(int32_t left, int32_t right) const {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t key = static_cast<uint64_t>(left) << 23 | static_cast<uint64_t>(right);
  for (size_t probe = key * kGoldenRatio >> 40;; ++probe) {
    const size_t place = probe & (rules_.size() - 1);
    const Rule& rule = rules_[place];
    if (rule.left < 0 || (rule.left == left && rule.right == right)) return place;
  }
}

void Merges::apply(std::span<const int32_t> word, Scratch& scratch, std::vector<int32_t>& ids) const {
  size_t begin = 0;
  for (size_t end = 1; end <= word.size(); ++end) {
    if (end < word.size() && joinable_[seam(word[end - 1], word[end])]) continue;
    merge_run(word.subspan(begin, end - begin), scratch, ids);
    begin = end;
  }
}

void Merges::merge_run(std::span<const int32_t> run, Scratch& scratch, std::vector<int32_t>& ids) const {
  auto& symbols = scratch.symbols;
  auto& queue = scratch.queue;
  const auto size = static_cast<int32_t>(run.size());
  const auto rule_at = [&](int32_t position) -> const Rule* {
    if (position < 0 || symbols[position].id < 0 || symbols[position].next == size) return nullptr;
    const Rule& rule = rules_[place_of(symbols[position].id, symbols[symbols[position].next].id)];
    return rule.left < 0 ? nullptr : &rule;
  };
  const auto offer = [&](int32_t position) {
    const Rule* rule = rule_at(position);
    if (rule == nullptr) return;
    queue.push_back(uint64_t{rule->priority} << 32 | static_cast<uint32_t>(position));
    std::ranges::push_heap(queue, std::greater{});
  };

  symbols.clear();
  for (int32_t i = 0; i < size; ++i) symbols.push_back({run[i], i - 1, i + 1});
  for (int32_t i = 0; i < size; ++i) offer(i);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater{});
    const uint64_t best = queue.back();
    queue.pop_back();
    const auto position = static_cast<int32_t>(best & 0xFFFFFFFF);
    const Rule* rule = rule_at(position);
    if (rule == nullptr || rule->priority != best >> 32) continue;  // An earlier merge took one of the pair.

    Scratch::Symbol& left = symbols[position];
    Scratch::Symbol& right = symbols[left.next];
    left.id = rule->result;
    left.next = right.next;
    right.id = -1;
    if (left.next < size) symbols[left.next].previous = position;
    offer(left.previous);
    offer(position);
  }
  for (int32_t i = 0; i < size; i = symbols[i].next) ids.push_back(symbols[i].id);
}

}  // namespace lorafleet::text
