// Finds the rows of a step whose adapters have arrays. Plain host code, planned once for all layers.
#pragma once

#include <span>
#include <vector>

#include "kernels/batch.h"
#include "kernels/variants.h"

namespace lorafleet::kernels {

struct VariantPlan {
  model::Reach reach = model::Reach::kNone;  // The widest of any adapter. With kNone the lists are empty.
  std::vector<VariantTerm> terms;
  std::vector<TermRange> rows;
  std::vector<VariantUnit> units;  // In row order.
};

VariantPlan plan_variants(std::span<const Segment> segments);

// How many tokens each of the batch's logit rows chooses from.
std::vector<int> logit_vocabs(const Batch& batch, int base_vocab);

// The site of the norm in the epilogue of kOutput or kDown.
int norm_site_after(const model::ModelSpec& spec, int layer, model::Linear linear);
inline constexpr int kFirstNormSite = model::site_of(0, model::NormSite::kAttention);

}  // namespace lorafleet::kernels
