// With K and V a head's key and value rows of gain × W + s B A, a query q becomes Kᵀ q, and a mean of latents
// m becomes V m + shift. A shift of the keys adds the same to all of a query's scores, so it has no effect.
#include "kernels/cpu/attention/latent_attention.h"

#include <algorithm>

#include "kernels/cpu/linear/epilogue.h"
#include "model/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/latent_attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Some columns of one LoRA rank's row of A or of Bᵀ, as floats.
template <class Element>
class LoraRow {
 public:
  template <class PieceOf>
  HWY_INLINE LoraRow(const LoraUnit& unit, int lora_rank, int first_col, int cols, const PieceOf& piece_of)
      : skipped_(first_col % kLineCols) {
    for (int line = 0; line * kLineCols < skipped_ + cols; ++line) {
      const Element* from =
          piece_at<Element>(unit, piece_of(lora_rank / model::kTileRanks, first_col / kLineCols + line)) +
          lora_rank % model::kTileRanks * kLineCols;
      for (int col = 0; col < kHalfLine; col += kLanes) {
        const VecPair pair = load_pair(from, col);
        store(pair.low, &values_[line * kLineCols + col]);
        store(pair.high, &values_[line * kLineCols + col + kHalfLine]);
      }
    }
  }

  const float* data() const { return &values_[skipped_]; }

 private:
  int skipped_;
  std::array<float, model::kMaxLatentPart + kLineCols> values_;
};

// Each of the unit's rows of `to` gains factor × B A or its transpose, times that row of `from`.
void add_head_lora(DType dtype, const LoraUnit& unit, const HeadProduct& product) {
  const int latent_lines = ceil_div(product.latent_size, kLineCols);
  with_element_type(dtype, [&]<class Element>(Element) HWY_ATTR {
    for (int lora_rank = 0; lora_rank < unit.target->target.lora_rank; ++lora_rank) {
      const LoraRow<Element> a(unit, lora_rank, 0, product.latent_size, [&](int group, int line) {
        return a_piece(*unit.target, latent_lines, group, line);
      });
      const LoraRow<Element> b(unit, lora_rank, product.first_output, product.head_size,
                               [&](int group, int line) { return b_piece(*unit.target, group, line); });
      for (int row = unit.rows.first; row < unit.rows.first + unit.rows.count; ++row) {
        float* latent = product.latents->row(row) + product.latent_col;
        float* head = product.heads->row(row) + product.head_col;
        if (product.to_latent) {
          add_multiple(unit.factor * dot(b.data(), head, product.head_size), a.data(), latent,
                       product.latent_size);
        } else {
          add_multiple(unit.factor * dot(a.data(), latent, product.latent_size), b.data(), head,
                       product.head_size);
        }
      }
    }
  });
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {
namespace {

HWY_EXPORT(add_head_lora);

constexpr int kRowsPerTask = 48;

void multiply_head(const InputRows& in, const CpuMatrix& weight, int head, Destination to) {
  const int first_col = to.first_col;
  for (const Panel& panel :
       std::span(weight.panels)
           .subspan(static_cast<size_t>(head) * weight.panels_per_copy, weight.panels_per_copy)) {
    alignas(64) PanelSums sums;
    std::fill_n(sums.data(), in.count * kLineCols, 0.0F);
    multiply_panel(in, weight, panel, sums.data());
    to.first_col = first_col + panel.col;
    to.cols = panel.cols;
    store_sums(sums.data(), to);
  }
}

// `values` stand for the module's outputs from `first` on.
void apply_gain(const RowExtras& extras, int site, int first, std::span<float> values, bool with_shift) {
  if (!extras.any()) return;
  const int end = first + static_cast<int>(values.size());
  for (int col = first / kChunkCols * kChunkCols; col < end; col += kChunkCols) {
    Chunk gain;
    Chunk shift;
    if (!extras.gain_and_shift(site, col, gain, shift)) return;
    for (int i = std::max(col, first); i < std::min(col + kChunkCols, end); ++i)
      values[i - first] = gain[i - col] * values[i - first] + (with_shift ? shift[i - col] : 0);
  }
}

}  // namespace

LatentAttention::LatentAttention(Context& context, const Extras& extras, Attention& attention)
    : context_(context),
      extras_(extras),
      attention_(attention),
      plain_(context.setup.spec.head_dim - context.setup.spec.rope.rotary_dim),
      gained_(allocate_rows(context.setup.limits.max_rows, context.setup.spec.heads * plain_)),
      absorbed_(allocate_rows(context.setup.limits.max_rows,
                              context.setup.spec.heads * context.setup.spec.kv_elements())) {}

void LatentAttention::add_loras(const LatentAttentionArgs& args, RowRange rows,
                                const HeadProduct& product) const {
  for (const Segment& segment : context_.step.batch().segments) {
    const int first = std::max(segment.first_row, rows.first);
    const int end = std::min(segment.first_row + segment.rows, rows.first + rows.count);
    if (first >= end) continue;
    for (const auto& [resident, strength] : segment.adapters) {
      const auto& adapter = static_cast<const CpuResidentAdapter&>(*resident);
      const model::TargetTiles* target = adapter.find(args.layer, traits_of(args.linear).first);
      if (target == nullptr) continue;
      const LoraUnit unit = {
          {first, end - first}, target, adapter.tiles.data(), strength * target->target.scale};
      HWY_DYNAMIC_DISPATCH(add_head_lora)(context_.setup.pages.dtype, unit, product);
    }
  }
}

void LatentAttention::absorb_keys(const LatentAttentionArgs& args, int head, RowRange rows) const {
  const model::ModelSpec& spec = context_.setup.spec;
  const HeadProduct product = {.to_latent = true,
                               .first_output = head * (plain_ + spec.latent.value_dim),
                               .heads = &unwrap(*args.attention.queries),
                               .head_col = head * spec.head_dim,
                               .head_size = plain_,
                               .latents = absorbed_.get(),
                               .latent_col = head * spec.kv_elements(),
                               .latent_size = spec.latent.kv_rank};
  for (int row = rows.first; row < rows.first + rows.count; ++row) {
    const float* query = product.heads->row(row) + product.head_col;
    const std::span<float> gained(gained_->row(row) + head * plain_, plain_);
    std::copy_n(query, plain_, gained.data());
    apply_gain(extras_.of(row), site_of(args.layer, traits_of(args.linear).first), product.first_output,
               gained,
               /*with_shift=*/false);
    rotate_latent_part(context_, row, query + plain_,
                       absorbed_->row(row) + product.latent_col + product.latent_size);
  }
  multiply_head(rows_of(*gained_, rows, head * plain_), *static_cast<const CpuKvUp&>(*args.kv_up).keys, head,
                {absorbed_.get(), rows, product.latent_col});
  add_loras(args, rows, product);
}

void LatentAttention::apply_values(const LatentAttentionArgs& args, int head, RowRange rows) const {
  const model::ModelSpec& spec = context_.setup.spec;
  const int size = spec.latent.value_dim;
  const HeadProduct product = {.first_output = head * (plain_ + size) + plain_,
                               .heads = &unwrap(*args.attention.out),
                               .head_col = head * size,
                               .head_size = size,
                               .latents = absorbed_.get(),
                               .latent_col = head * spec.kv_elements(),
                               .latent_size = spec.latent.kv_rank};
  multiply_head(rows_of(*absorbed_, rows, product.latent_col),
                *static_cast<const CpuKvUp&>(*args.kv_up).values, head,
                {product.heads, rows, product.head_col});
  for (int row = rows.first; row < rows.first + rows.count; ++row) {
    apply_gain(extras_.of(row), site_of(args.layer, traits_of(args.linear).first), product.first_output,
               std::span(product.heads->row(row) + product.head_col, size), /*with_shift=*/true);
  }
  add_loras(args, rows, product);
}

void LatentAttention::run(const LatentAttentionArgs& args) {
  const int rows = context_.step.batch().rows;
  const int blocks = ceil_div(rows, kRowsPerTask);
  const auto for_each_head = [&](auto stage) {
    context_.threads.run(blocks * context_.setup.spec.heads, [&](int task, int /*thread*/) {
      const int first = task % blocks * kRowsPerTask;
      (this->*stage)(args, task / blocks, {first, std::min(kRowsPerTask, rows - first)});
    });
  };
  for_each_head(&LatentAttention::absorb_keys);
  AttentionArgs of_latents = args.attention;
  of_latents.queries = of_latents.out = absorbed_.get();
  attention_.run(of_latents);
  for_each_head(&LatentAttention::apply_values);
}

void LatentAttention::poison() const {
  gained_->values.poison();
  absorbed_->values.poison();
}

}  // namespace lorafleet::kernels::cpu
#endif
