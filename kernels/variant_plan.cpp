// Lists the terms of each segment, and cuts its rows into units.
#include "kernels/variant_plan.h"

#include <algorithm>

#include "kernels/operations.h"

namespace lorafleet::kernels {

using model::Reach;

VariantPlan plan_variants(std::span<const Segment> segments) {
  VariantPlan plan;
  for (const Segment& segment : segments) {
    TermRange range = {.first = static_cast<int>(plan.terms.size())};
    for (const auto& [adapter, strength] : segment.adapters) {
      const ResidentArrays& arrays = adapter->arrays;
      if (arrays.reach == Reach::kNone) continue;
      plan.reach = std::max(plan.reach, arrays.reach);
      plan.terms.push_back({arrays.pages, arrays.first_tile, strength});
      ++range.count;
    }
    if (range.count == 0) continue;
    plan.rows.resize(segments.back().first_row + segments.back().rows);
    std::fill_n(plan.rows.begin() + segment.first_row, segment.rows, range);
    for (int row = 0; row < segment.rows; row += kVariantUnitRows)
      plan.units.push_back({segment.first_row + row, std::min(kVariantUnitRows, segment.rows - row)});
  }
  return plan;
}

std::vector<int> logit_vocabs(const Batch& batch, int base_vocab) {
  std::vector<int> vocabs(batch.logit_rows.size(), base_vocab);
  for (const Segment& segment : batch.logit_segments) {
    for (const WeightedAdapter& weighted : segment.adapters) {
      const ResidentArrays& arrays = weighted.adapter->arrays;
      if (arrays.reach != Reach::kNone)
        std::fill_n(vocabs.begin() + segment.first_row, segment.rows, arrays.vocab);
    }
  }
  return vocabs;
}

int norm_site_after(const model::ModelSpec& spec, int layer, model::Linear linear) {
  if (linear == model::Linear::kOutput) return model::site_of(layer, model::NormSite::kMlp);
  return layer + 1 < spec.layers ? model::site_of(layer + 1, model::NormSite::kAttention)
                                 : model::site_of(0, model::NormSite::kFinal);
}

}  // namespace lorafleet::kernels
