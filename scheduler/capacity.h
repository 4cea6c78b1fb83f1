// What a replica can hold, and whether a request would fit it with nothing else there.
#pragma once

#include <optional>
#include <string>

#include "messages/steps.gen.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

struct Capacity {
  messages::Register replica;
  int tiles_per_page = 0;
  int long_rope_above = 0;         // Rope::long_above.
  std::vector<int> windows = {0};  // Of each cache group: see model/cache.h.
  int state_pages = 0;  // PageLayout::state_pages. They are the cache group after the last of `windows`.

  model::Split split() const { return {replica.tp, replica.fully_sharded, replica.whole_experts}; }
  int pages_of(const AdapterSize& size) const { return size.pages(tiles_per_page, split()); }
  int adapter_pages(const Request& request) const;
  int pages_for(int positions) const { return (positions + replica.page_tokens - 1) / replica.page_tokens; }
  int groups() const { return static_cast<int>(windows.size()); }
  // In that cache group, no row from `position` on reads a page before this one.
  int first_page_read(int group, int position) const;
  // The most that a request holds of one group at once: its window, and the rows of the steps in flight.
  int most_pages(int group) const;
  // The most that a request with so many pages of positions holds at once, in all groups together, and its
  // state.
  int kv_pages(int pages_of_positions) const;
  bool needs_long_rope(int length) const { return long_rope_above > 0 && length > long_rope_above; }

  // Why the request can never run here, or nothing if it can.
  std::optional<std::string> misfit(const Request& request) const;
  // The request's max_tokens, lowered to what fits here if it is open-ended.
  int max_tokens_for(const Request& request) const;
};

}  // namespace lorafleet::scheduler
