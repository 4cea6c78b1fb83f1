// Plans and uploads a step's lists of the adapters with extras.
#include "kernels/cuda/lora/extras.h"
#include "kernels/extras_work.h"

namespace lorafleet::kernels::cuda {

ExtrasLists::ExtrasLists(const BackendSetup& setup, int max_rows)
    : terms_(setup.limits.max_row_groups), rows_(max_rows), units_(max_rows), unit_count_(1) {}

StepExtras ExtrasLists::stage(std::span<const Segment> segments, int rows, const PoolView& pool,
                              Upload& upload) const {
  ExtrasWork plan = plan_extras_work(segments);
  if (plan.reach == model::Reach::kNone) return {};
  plan.rows.resize(rows);
  upload.add(terms_, plan.terms);
  upload.add(rows_, plan.rows);
  upload.add(units_, plan.units);
  upload.add_value(unit_count_.data(), static_cast<int>(plan.units.size()));
  return {plan.reach, {pool, terms_.data(), rows_.data()}, units_.data(), unit_count_.data()};
}

}  // namespace lorafleet::kernels::cuda
