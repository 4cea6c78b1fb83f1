// Lists the catalog a piece at a time, at its reader's pace and in turn with other tenants' work.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gateway/api/call.h"

namespace lorafleet::gateway {

struct Listing {
  CatalogMirror::Range::Of of = CatalogMirror::Range::Of::kVisible;
  struct Item {
    std::string id;
    std::string json;
  };
  std::vector<Item> first_items;  // They come before the entries.
  // Empty leaves the entry out. It runs on a preparation thread.
  std::function<std::string(const messages::CatalogEntry&)> item_of;
};

// Reads the query's `limit` and `after`, and throws a 400 if they are bad. The result starts the reply, and
// may be called from any thread.
std::function<void(Listing)> prepare_listing(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
