// Lists the terms of each segment, and cuts its rows into units.
#include "kernels/extras_work.h"

#include <algorithm>

#include "kernels/operations.h"

namespace lorafleet::kernels {

using model::Reach;

ExtrasWork plan_extras_work(std::span<const Segment> segments) {
  ExtrasWork plan;
  for (const Segment& segment : segments) {
    TermRange range = {.first = static_cast<int>(plan.terms.size())};
    for (const auto& [adapter, strength] : segment.adapters) {
      const ResidentExtras& extras = adapter->extras;
      if (extras.reach == Reach::kNone) continue;
      plan.reach = std::max(plan.reach, extras.reach);
      plan.terms.push_back({extras.pages, extras.first_tile, strength});
      ++range.count;
    }
    if (range.count == 0) continue;
    plan.rows.resize(segments.back().first_row + segments.back().rows);
    std::fill_n(plan.rows.begin() + segment.first_row, segment.rows, range);
    for (int row = 0; row < segment.rows; row += kExtrasUnitRows)
      plan.units.push_back({segment.first_row + row, std::min(kExtrasUnitRows, segment.rows - row)});
  }
  return plan;
}

std::vector<int> logit_vocabs(const Batch& batch, int base_vocab) {
  std::vector<int> vocabs(batch.logit_rows.size(), base_vocab);
  for (const Segment& segment : batch.logit_segments) {
    for (const WeightedAdapter& weighted : segment.adapters) {
      const ResidentExtras& extras = weighted.adapter->extras;
      if (extras.reach != Reach::kNone)
        std::fill_n(vocabs.begin() + segment.first_row, segment.rows, extras.vocab);
    }
  }
  return vocabs;
}

}  // namespace lorafleet::kernels
