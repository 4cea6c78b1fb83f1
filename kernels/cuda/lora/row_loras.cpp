// Plans and uploads each row's adapters.
#include "kernels/cuda/lora/row_loras.h"

#include <algorithm>

#include "kernels/cuda/lora/lora_lists.h"

namespace lorafleet::kernels::cuda {

RowLoraLists::RowLoraLists(const BackendSetup& setup, std::vector<model::Module> modules)
    : setup_(setup),
      modules_(std::move(modules)),
      terms_(setup.limits.max_row_groups),
      rows_(setup.limits.max_rows) {}

RowLoras RowLoraLists::stage(std::span<const Segment> segments, int bucket, Forms forms, const void* pool,
                             Upload& upload, std::span<const Range> listed_once) const {
  if (!has_adapters(segments)) return {};
  RowTerms plan = plan_row_terms(segments, modules_);
  if (forms != Forms::kNarrowOnly && plan.terms.empty()) return {};
  plan.rows.resize(bucket);
  for (const Range rows : listed_once)
    std::fill_n(plan.rows.begin() + rows.begin + 1, rows.size - 1, TermRange{});
  upload.add(terms_, plan.terms);
  upload.add(rows_, plan.rows);
  return {pool, setup_.pages.tiles_per_page, table_entries(setup_.spec), terms_.data(), rows_.data()};
}

}  // namespace lorafleet::kernels::cuda
