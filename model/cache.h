// Sorts a model's layers into cache groups. The layers of a group have the same window and heads, and share
// their pages. So a group with a window can free the pages that a request has passed.
//
// Delta nets form one more group, the last. Its pages hold a request's state, and their number is fixed.
#pragma once

#include <vector>

#include "model/spec.h"

namespace lorafleet::model {

// Where a layer's keys and values lie, or its state.
struct CachePlace {
  int group = 0;
  int layer = 0;  // Among those in a page of the group; or among the delta nets.
  HeadShape heads;
};

struct CacheLayout {
  // The pool's pages have one size: room for so many of the model's largest layers, or for more smaller ones.
  int layers_per_page = 0;
  int layer_elements = 0;          // What one position of such a layer takes.
  std::vector<int> windows;        // Of each group of keys and values; 0 for one that keeps every position.
  std::vector<CachePlace> places;  // [layers]
};

// A delta net's state lies in float32 blocks that no page's end cuts. A block is key_dim × kStateCols of one
// head's matrix. After those come the convolution's last inputs: [key head, taps - 1, channels], where a
// position's place is its remainder.
inline constexpr int kStateCols = 32;
// Keeps the lengths of a delta net's queries and keys, as squares, from being 0.
inline constexpr float kDeltaEpsilon = 1e-6F;

struct StateLayout {
  int block_floats = 0;
  int blocks_per_head = 0;
  int matrix_blocks = 0;  // Of a layer, as is the next.
  int blocks = 0;
};

StateLayout state_layout(const DeltaNet& delta);

// `spec` is a rank's own.
CacheLayout cache_layout(const ModelSpec& spec);

}  // namespace lorafleet::model
