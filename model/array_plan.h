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
  int vocab = 0;
};

ArrayPlan plan_arrays(const ModelSpec& spec, const Adapter& adapter);

}  // namespace lorafleet::model
