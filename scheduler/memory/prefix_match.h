// Finds how much of a request's beginning the prefix cache holds in every cache group.
#pragma once

#include "scheduler/capacity.h"
#include "scheduler/memory/page_table.h"
#include "scheduler/memory/pool.h"

namespace lorafleet::scheduler {

// A table for each group, all with the same end, which is at most `most_pages`. A group with a window needs
// only the pages that the next position's window covers, so its earlier ones may have been evicted.
std::vector<PageTable> match_prefix(const Pool& pool, const Capacity& capacity, PrefixKeys& keys,
                                    std::span<const model::Token> tokens, int most_pages);

// All their pages, in the order of their positions.
std::vector<int> pages_of(std::span<const PageTable> tables);

}  // namespace lorafleet::scheduler
