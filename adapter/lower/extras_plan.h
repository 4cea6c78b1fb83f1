// Lays out an adapter's extras from its shapes alone.
#pragma once

#include <vector>

#include "adapter/adapter.h"
#include "adapter/lower/extras.h"

namespace lorafleet::model {

struct ExtrasPlan {
  std::vector<SiteEntry> directory;  // By site; empty with Reach::kNone.
  int64_t tiles = 0;                 // The same in every type: a 32-bit number is given two elements.
  Reach reach = Reach::kNone;
  int vocab = 0;  // The whole one.
};

// `adapter` is the rank's slice. Its reach is at least `reach`: every rank takes the whole adapter's, so that
// all run the same operations.
ExtrasPlan plan_extras(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank = {},
                       Reach reach = Reach::kNone);

}  // namespace lorafleet::model
