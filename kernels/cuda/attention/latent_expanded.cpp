// Chooses the runs to expand, and orders their kernels.
#include "kernels/cuda/attention/latent_expanded.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

namespace lorafleet::kernels::cuda {
namespace {

constexpr int kExpandedPageShift = 4;
constexpr int kPositionUnit = 256;  // Each size of product needs a plan from cuBLASLt.
constexpr int kMostHeadPositions = 1 << 17;
constexpr int kHeadUnit = 2;  // So many heads of kv_up fill a multiple of cuBLASLt's 256 bytes.

int padded_positions(int positions) { return divide_up(positions, kPositionUnit) * kPositionUnit; }

int most_positions_of(const BackendSetup& setup) {
  const bool has_windows = std::ranges::any_of(setup.spec.layers, &model::LayerSpec::window);
  if (has_windows || setup.spec.latent.value_dim > setup.spec.head_dim) return 0;
  return std::min(padded_positions(setup.limits.max_model_len), kMostHeadPositions / kHeadUnit);
}

// A run whose segments differ is left to the absorbed form, which looks up each row's adapters.
std::optional<int> lora_passes_of(std::span<const Segment> segments, model::Module kv_up, int first_row,
                                  int rows) {
  const Segment& segment = *std::prev(std::ranges::upper_bound(segments, first_row, {}, &Segment::first_row));
  if (segment.first_row + segment.rows < first_row + rows) return std::nullopt;
  int passes = 0;
  for (const WeightedAdapter& adapter : segment.adapters)
    passes += divide_up(groups_in(adapter, kv_up), kRowPassGroups);
  return passes;
}

}  // namespace

ExpandedLatents::ExpandedLatents(const BackendSetup& setup, const DeviceInfo& device, BaseProducts& products,
                                 Copier& copier)
    : setup_(setup),
      base_products_(products),
      shape_(latent_shape_of(setup.spec)),
      processors_(device.processors),
      most_positions_(most_positions_of(setup)),
      head_positions_(std::min(kMostHeadPositions, most_positions_ * shape_.heads)),
      units_(setup.limits.max_rows),
      pages_(most_positions_ >> kExpandedPageShift),
      latents_(static_cast<size_t>(most_positions_) * shape_.kv_rank),
      rotary_(static_cast<size_t>(most_positions_) * shape_.rotary_dim),
      products_(static_cast<size_t>(head_positions_) * shape_.first_key_row(1)),
      kv_(size_t{2} * head_positions_ * shape_.head_dim()),
      queries_(static_cast<size_t>(head_positions_) * shape_.head_dim()),
      lora_a_(static_cast<size_t>(kRowPassRanks) * shape_.kv_rank),
      lora_b_(static_cast<size_t>(kRowPassRanks) * shape_.first_key_row(shape_.heads)),
      shrunk_(static_cast<size_t>(kRowPassRanks) * most_positions_) {
  std::vector<int> in_order(pages_.size());
  std::iota(in_order.begin(), in_order.end(), 0);
  copier.copy(pages_.data(), in_order.data(), in_order.size() * sizeof(int));
}

std::vector<Range> ExpandedLatents::stage(const Batch& batch, const StepView& step, Upload& upload) {
  chosen_.clear();
  if (step.bucket <= kMaxGraphRows || step.extras.reach >= model::Reach::kOutputs) return {};
  const model::Module kv_up = modules_in(setup_.spec, model::Product::kLatentAttention).front();
  std::vector<AttentionUnit> units;
  std::vector<Range> expanded;
  int end_row = 0;
  for (const Run& run : batch.runs) {
    const int first_row = std::exchange(end_row, end_row + run.rows);
    const int positions = padded_positions(run.position + run.rows);
    const std::optional<int> lora_passes = lora_passes_of(batch.segments, kv_up, first_row, run.rows);
    if (run.rows < setup_.tuning.expanded_rows || positions > most_positions_ || !lora_passes) continue;
    const int room = head_positions_ / positions;
    const int heads = room >= shape_.heads ? shape_.heads : room / kHeadUnit * kHeadUnit;
    const Run alone = {.slot = 0, .position = run.position, .rows = run.rows};
    const UnitList<AttentionUnit> own = plan_attention({&alone, 1}, 1, Forms::kNarrowAndWide, 1);
    // The absorbed form splits long contexts, and so fills the GPU where this would not.
    if (own.narrow > 0 || (heads < shape_.heads && heads * own.wide() < processors_)) continue;
    chosen_.push_back({run, first_row, heads, *lora_passes, {static_cast<int>(units.size()), own.wide()}});
    units.insert(units.end(), own.units.begin(), own.units.end());
    expanded.push_back({first_row, run.rows});
  }
  upload.add(units_, units);
  return expanded;
}

void ExpandedLatents::multiply(const Queue& queue, const Expansion& expansion, const CudaMatrix& kv_up,
                               int lora_passes) const {
  const int positions = padded_positions(expansion.positions);
  const int outs = shape_.first_key_row(expansion.kv.heads);
  const int64_t first_out = shape_.first_key_row(expansion.first_head);
  Gemm& gemm = base_products_.gemm();
  gemm.run(queue.stream, {positions, shape_.kv_rank, outs, outs, queue.dtype}, expansion.latents,
           kv_up.values() + first_out * shape_.kv_rank, expansion.products);
  for (int pass = 0; pass < lora_passes; ++pass) {
    unpack_lora(queue, expansion, pass, {lora_a_.data(), lora_b_.data()});
    gemm.run(queue.stream, {positions, shape_.kv_rank, kRowPassRanks, kRowPassRanks, queue.dtype},
             expansion.latents, lora_a_.data(), shrunk_.data());
    gemm.run(queue.stream, {positions, kRowPassRanks, outs, outs, queue.dtype, /*adds=*/true}, shrunk_.data(),
             lora_b_.data(), expansion.products);
  }
}

void ExpandedLatents::run(const StepView& step, const LatentAttentionArgs& args,
                          const LatentHeads& heads) const {
  const CudaMatrix& kv_up = *dynamic_cast<const KvUpMatrix&>(*args.kv_up).whole;
  const SlotsView slots = step.slots.of_group(args.attention.cache.group);
  for (const auto& [run, first_row, heads_at_once, lora_passes, units] : chosen_) {
    Expansion expansion = {.from = heads,
                           .first_row = first_row,
                           .rows = run.rows,
                           .positions = run.position + run.rows,
                           .latents = latents_.data(),
                           .rotary = rotary_.data(),
                           .products = products_.data(),
                           .queries = queries_.data()};
    const int positions = padded_positions(expansion.positions);
    gather_latents(step.queue, expansion, step.pool->kv_of(args.attention.cache),
                   slots.pages + static_cast<int64_t>(run.slot) * slots.max_pages, positions);
    for (; expansion.first_head < shape_.heads; expansion.first_head += heads_at_once) {
      const int count = std::min(heads_at_once, shape_.heads - expansion.first_head);
      expansion.kv = {kv_.data(),
                      int64_t{2} * count * shape_.head_dim() << kExpandedPageShift,
                      kExpandedPageShift,
                      count,
                      count,
                      shape_.head_dim()};
      multiply(step.queue, expansion, kv_up, lora_passes);
      spread_heads(step.queue, expansion);
      attend_wide(step.queue,
                  {.slots = {.pages = pages_.data()},
                   .kv = expansion.kv,
                   .scale = args.attention.scale,
                   .queries = expansion.queries,
                   .out = expansion.queries,
                   .units = units_.data() + units.first},
                  units.count);
      collect_heads(step.queue, expansion);
    }
  }
}

}  // namespace lorafleet::kernels::cuda
