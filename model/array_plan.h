// Lays out an adapter's arrays from its shapes alone.
#pragma once

#include <vector>

#include "model/adapter.h"
#include "model/arrays.h"

namespace lorafleet::model {

struct ArrayPlan {
  std::vector<SiteEntry> directory;  // By site; empty with Reach::kNone.
  int64_t tiles = 0;                 // The same in every type: a 32-bit number is given two elements.
  Reach reach = Reach::kNone;
  int vocab = 0;  // The whole one.
};

// `adapter` is the rank's slice. Its reach is at least `reach`: every rank takes the whole adapter's, so that
// all run the same operations.
ArrayPlan plan_arrays(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank = {},
                      Reach reach = Reach::kNone);

}  // namespace lorafleet::model
