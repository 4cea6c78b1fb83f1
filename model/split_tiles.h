// An adapter's size in the pools of a replica of several ranks.
#pragma once

#include <span>

#include "model/sharding.h"

namespace lorafleet::model {

struct SplitTiles {
  Split split;
  int tiles = 0;  // Of the rank that has the most; every rank gives the adapter the same pages.
  bool operator==(const SplitTiles&) const = default;
};

// A split that is not listed takes `whole`, which is the size on one rank.
inline int tiles_in(std::span<const SplitTiles> listed, Split split, int whole) {
  for (const SplitTiles& entry : listed) {
    if (entry.split == split) return entry.tiles;
  }
  return whole;
}

}  // namespace lorafleet::model
