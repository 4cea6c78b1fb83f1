// Finds how much of a request's beginning the prefix cache holds in every cache group.
#pragma once

#include "scheduler/capacity.h"
#include "scheduler/memory/page_table.h"
#include "scheduler/memory/pool.h"

namespace lorafleet::scheduler {

struct PrefixMatch {
  std::vector<PageTable> tables;
  std::vector<int> state;  // With delta nets, the pages of their state at the tables' end, unless that is 0.
  int kv_end = 0;          // Where the tables would end if they needed no state.

  std::vector<int> pages() const;
};

// Of one page of the state after so many pages of positions.
std::string state_key(const Capacity& capacity, PrefixKeys& keys, std::span<const model::Token> tokens,
                      int end, int page);

// A table for each group, all with the same end, which is at most `most_pages`. A group with a window needs
// only the pages that the next position's window covers, so its earlier ones may have been evicted.
PrefixMatch match_prefix(const Pool& pool, const Capacity& capacity, PrefixKeys& keys,
                         std::span<const model::Token> tokens, int most_pages);

// All their pages, in the order of their positions.
std::vector<int> pages_of(std::span<const PageTable> tables);

}  // namespace lorafleet::scheduler
