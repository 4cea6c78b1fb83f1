// Plans and launches a step's attention.
#include "kernels/cuda/attention/attention.h"

#include <algorithm>

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kBlocksPerProcessor = 4;

}  // namespace

Attention::Attention(const BackendSetup& setup, model::HeadShape heads, const DeviceInfo& device,
                     cudaStream_t stream)
    : kv_rank_(setup.spec.latent.kv_rank),
      large_heads_(heads.head_dim > kMaxHeadDim),
      group_(setup.spec.heads / heads.kv_heads),
      resident_units_(std::max(1, device.processors * kBlocksPerProcessor / heads.kv_heads)),
      units_(max_attention_units(setup.limits.max_rows, group_, resident_units_)),
      unit_count_(1),
      partials_(size_t{kNarrowQueries} * resident_units_ * heads.kv_heads *
                (cached_head_dim(setup.spec, heads) + 8)),
      arrivals_(static_cast<size_t>(resident_units_) * heads.kv_heads) {
  arrivals_.fill_bytes(0, stream);
}

void Attention::stage(const Batch& batch, int bucket, Forms forms, Upload& upload) {
  const UnitList<AttentionUnit> list = plan_attention(
      batch.runs, group_, kv_rank_ > 0 || large_heads_ ? Forms::kNarrowOnly : forms, resident_units_);
  upload.add(units_, list.units);
  upload.add_value(unit_count_.data(), list.narrow);
  narrow_launched_ =
      forms == Forms::kNarrowOnly ? max_attention_units(bucket, group_, resident_units_) : list.narrow;
  wide_ = list.wide();
}

void Attention::run(const Queue& queue, AttentionCall call) const {
  call.units = units_.data();
  call.unit_count = unit_count_.data();
  call.partials = partials_.data();
  call.arrivals = arrivals_.data();
  if (kv_rank_ > 0) return attend_latents(queue, call, kv_rank_, narrow_launched_);
  if (large_heads_) return attend_large_heads(queue, call, narrow_launched_);
  if (narrow_launched_ > 0) attend_narrow(queue, call, narrow_launched_);
  if (wide_ == 0) return;
  call.units += narrow_launched_;
  attend_wide(queue, call, wide_);
}

}  // namespace lorafleet::kernels::cuda
