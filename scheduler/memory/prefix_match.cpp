// Starts from the longest prefix, and shortens it to each page that is missing.
#include "scheduler/memory/prefix_match.h"

#include <algorithm>

namespace lorafleet::scheduler {
namespace {

// Empty unless all of its pages are there.
std::vector<int> find_state(const Pool& pool, const Capacity& capacity, PrefixKeys& keys,
                            std::span<const model::Token> tokens, int end) {
  std::vector<int> pages;
  for (int index = 0; index < capacity.state_pages; ++index) {
    const std::optional<int> page = pool.find_prefix(state_key(capacity, keys, tokens, end, index));
    if (!page) return {};
    pages.push_back(*page);
  }
  return pages;
}

}  // namespace

std::vector<int> PrefixMatch::pages() const {
  std::vector<int> all = pages_of(tables);
  all.insert(all.end(), state.begin(), state.end());
  return all;
}

std::string state_key(const Capacity& capacity, PrefixKeys& keys, std::span<const model::Token> tokens,
                      int end, int page) {
  return keys.of_page(end - 1, capacity.groups() + page, tokens);
}

PrefixMatch match_prefix(const Pool& pool, const Capacity& capacity, PrefixKeys& keys,
                         std::span<const model::Token> tokens, int most_pages) {
  std::vector<PageTable> tables(capacity.groups());
  int end = most_pages;
  // Returns false if a missing page has lowered `end`.
  const auto match_group = [&](int group) {
    PageTable& table =
        tables[group] = {.first = capacity.first_page_read(group, end * capacity.replica.page_tokens)};
    while (table.end() < end) {
      const std::optional<int> page = pool.find_prefix(keys.of_page(table.end(), group, tokens));
      if (!page) {
        end = table.end();
        return false;
      }
      table.pages.push_back(*page);
    }
    return true;
  };
  for (int group = 0; group < capacity.groups(); ++group) {
    if (capacity.windows[group] == 0) match_group(group);
  }
  const int kv_end = end;
  std::vector<int> state;
  // No model has both delta nets and windows.
  for (; capacity.state_pages > 0 && end > 0; --end) {
    state = find_state(pool, capacity, keys, tokens, end);
    if (!state.empty()) break;
  }
  // A lower end moves every window back, onto pages that have not been looked for.
  for (int group = 0; group < capacity.groups();)
    group = capacity.windows[group] == 0 || match_group(group) ? group + 1 : 0;
  for (PageTable& table : tables) {
    table.pages.resize(end - table.first);
    table.sent = table.first;
  }
  return {std::move(tables), std::move(state), kv_end};
}

std::vector<int> pages_of(std::span<const PageTable> tables) {
  std::vector<int> pages;
  const int end = std::ranges::max_element(tables, {}, &PageTable::end)->end();
  for (int index = std::ranges::min_element(tables, {}, &PageTable::first)->first; index < end; ++index) {
    for (const PageTable& table : tables) {
      if (index >= table.first && index < table.end()) pages.push_back(table.pages[index - table.first]);
    }
  }
  return pages;
}

}  // namespace lorafleet::scheduler
