// Sorts a model's layers into cache groups. The layers of a group have the same window and share their pages,
// so a group with a window can free the pages that a request has passed.
#pragma once

#include <vector>

#include "model/spec.h"

namespace lorafleet::model {

// Where a layer's keys and values lie.
struct CachePlace {
  int group = 0;
  int layer = 0;  // Among those in a page of the group.
};

struct CacheLayout {
  int layers_per_page = 0;         // The same in all groups, because the pool's pages have one size.
  std::vector<int> windows;        // [groups]; 0 for a group that keeps every position.
  std::vector<CachePlace> places;  // [layers]
};

CacheLayout cache_layout(const ModelSpec& spec);

}  // namespace lorafleet::model
