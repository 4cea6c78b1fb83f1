// Plans and launches a step's attention.
#include "kernels/cuda/attention/attention.h"

#include <algorithm>

namespace lorafleet::kernels::cuda {
namespace {

int resident_units_of(const BackendSetup& setup, model::HeadShape heads, const DeviceInfo& device,
                      bool narrow_only) {
  const Queue queue = {.dtype = setup.pages.dtype};
  const KvView kv = {.kv_heads = heads.kv_heads,
                     .head_dim = heads.head_dim,
                     .in_fp8 = setup.pages.kv_type == model::KvType::kFp8};
  const int blocks = narrow_only ? resident_latent_blocks(queue, kv, setup.spec.latent.kv_rank)
                                 : resident_narrow_blocks(queue, kv);
  return std::max(1, device.processors * blocks / heads.kv_heads);
}

}  // namespace

Attention::Attention(const BackendSetup& setup, model::HeadShape heads, const DeviceInfo& device,
                     cudaStream_t stream)
    : tuning_(setup.tuning),
      kv_rank_(setup.spec.latent.kv_rank),
      narrow_only_(kv_rank_ > 0 || heads.head_dim > kMaxHeadDim),
      group_(setup.spec.heads / heads.kv_heads),
      resident_units_(resident_units_of(setup, heads, device, narrow_only_)),
      units_(max_attention_units(setup.limits.max_rows, group_, 2 * resident_units_)),
      unit_count_(1),
      arrivals_(static_cast<size_t>(resident_units_) * (narrow_only_ ? 1 : 1 + kWidePartials) *
                heads.kv_heads),
      partials_(arrivals_.size() * kNarrowQueries * (cached_head_dim(setup.spec, heads) + 8)) {
  arrivals_.fill_bytes(0, stream);
}

bool Attention::wants_wide(const Batch& batch) const {
  return !narrow_only_ && reads_saved_by_wide_units(batch.runs, group_) >= tuning_.reread_keys;
}

void Attention::stage(const Batch& batch, int bucket, Forms forms, Upload& upload,
                      std::span<const Range> left_out) {
  UnitList<AttentionUnit> list =
      plan_attention(batch.runs, group_, narrow_only_ ? Forms::kNarrowOnly : forms, resident_units_, tuning_);
  list.narrow -= static_cast<int>(std::erase_if(list.units, [&](const AttentionUnit& unit) {
    return std::ranges::count(left_out, unit.first_row, &Range::begin) > 0;
  }));
  upload.add(units_, list.units);
  upload.add_value(unit_count_.data(), list.narrow);
  narrow_launched_ =
      forms == Forms::kNarrowOnly ? max_attention_units(bucket, group_, resident_units_) : list.narrow;
  wide_ = list.wide();
  wide_has_splits_ = std::ranges::any_of(std::span(list.units).last(wide_),
                                         [](const AttentionUnit& unit) { return unit.splits > 1; });
}

void Attention::run(const Queue& queue, AttentionCall call) const {
  call.units = units_.data();
  call.unit_count = unit_count_.data();
  call.partials = partials_.data();
  call.arrivals = arrivals_.data();
  if (narrow_launched_ > 0)
    narrow_only_ ? attend_latents(queue, call, kv_rank_, narrow_launched_)
                 : attend_narrow(queue, call, narrow_launched_);
  if (wide_ == 0) return;
  call.units += narrow_launched_;
  wide_has_splits_ ? attend_wide_splits(queue, call, wide_) : attend_wide(queue, call, wide_);
}

}  // namespace lorafleet::kernels::cuda
