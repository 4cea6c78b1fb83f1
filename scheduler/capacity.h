// What a replica can hold, and whether a request would fit it with nothing else there.
#pragma once

#include <optional>
#include <string>

#include "messages/steps.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

struct Capacity {
  messages::Register replica;
  int tiles_per_page = 0;
  int long_rope_above = 0;  // Rope::long_above.

  model::Split split() const { return {replica.tp, replica.fully_sharded}; }
  int pages_of(const AdapterSize& size) const { return size.pages(tiles_per_page, split()); }
  int adapter_pages(const Request& request) const;
  int pages_for(int positions) const { return (positions + replica.page_tokens - 1) / replica.page_tokens; }
  bool needs_long_rope(int length) const { return long_rope_above > 0 && length > long_rope_above; }

  // Why the request can never run here, or nothing if it can.
  std::optional<std::string> misfit(const Request& request) const;
  // The request's max_tokens, lowered to what fits here if it is open-ended.
  int max_tokens_for(const Request& request) const;
};

}  // namespace lorafleet::scheduler
