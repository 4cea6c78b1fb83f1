// Finds the rows of a step whose adapters have extras. Plain host code, planned once for all layers.
#pragma once

#include <span>
#include <vector>

#include "kernels/batch.h"
#include "kernels/extras.h"

namespace lorafleet::kernels {

struct ExtrasWork {
  model::Reach reach = model::Reach::kNone;  // The widest of any adapter. With kNone the lists are empty.
  std::vector<ExtrasTerm> terms;
  std::vector<TermRange> rows;
  std::vector<ExtrasUnit> units;  // In row order.
};

ExtrasWork plan_extras_work(std::span<const Segment> segments);

// How many tokens each of the batch's logit rows chooses from.
std::vector<int> logit_vocabs(const Batch& batch, int base_vocab);

}  // namespace lorafleet::kernels
