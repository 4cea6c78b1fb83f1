// Applies embeddings, replaced rows, gains, shifts and norms straight from the pool.
#include "kernels/cpu/lora/extras.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lora/extras.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

// sums[32 i] += the entry's row `own_row` · in[rows.first + i], a tile's part of that row at a time.
void add_row_products(DType dtype, const ExtrasReader& own, const model::SiteEntry& entry, int own_row,
                      const CpuRows& in, RowRange rows, float* sums) {
  with_element_type(dtype, [&]<class Element>(Element) {
    const int64_t start = entry.rows + own_row * model::whole_chunks(in.cols);
    for (int col = 0; col < in.cols;) {
      const int count =
          std::min<int64_t>(in.cols - col, model::kTileElements - (start + col) % model::kTileElements);
      const auto* weights = own.cell<Element>(entry.rows, in.cols, own_row, col);
      for (int row = 0; row < rows.count; ++row)
        sums[row * kLineCols] += dot(weights, in.row(rows.first + row) + col, count);
      col += count;
    }
  });
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {
namespace {

HWY_EXPORT(add_row_products);

// Some rows of one unit, on one panel.
struct PanelWork {
  RowExtras extras;
  int site = 0;
  Panel panel;
  RowRange rows;
  const float* bias = nullptr;  // [32]
  float* sums = nullptr;        // [rows.count, 32]
};

void replace_rows(DType dtype, const CpuRows& in, const PanelWork& work) {
  const ExtrasReader own = work.extras.extras(0);
  const model::SiteEntry& entry = own.entry(work.site);
  for (int own_row = own.first_row_from(entry, work.panel.part_col); own_row < entry.row_count; ++own_row) {
    const int col = own.id_of(entry, own_row) - work.panel.part_col;
    if (col >= work.panel.cols) break;
    for (int row = 0; row < work.rows.count; ++row) work.sums[row * kLineCols + col] = work.bias[col];
    HWY_DYNAMIC_DISPATCH(add_row_products)(dtype, own, entry, own_row, in, work.rows, work.sums + col);
  }
}

void scale_and_shift(const PanelWork& work) {
  for (int col = 0; col < work.panel.cols; col += kChunkCols) {
    Chunk gain;
    Chunk shift;
    if (!work.extras.gain_and_shift(work.site, work.panel.part_col + col, gain, shift)) continue;
    // The gain does not apply to the bias.
    for (int i = 0; i < kChunkCols; ++i) shift[i] += (1 - gain[i]) * work.bias[col + i];
    for (int row = 0; row < work.rows.count; ++row) {
      float* sums = work.sums + row * kLineCols + col;
      for (int i = 0; i < kChunkCols; ++i) sums[i] = gain[i] * sums[i] + shift[i];
    }
  }
}

}  // namespace

RowExtras Extras::of(int row) const {
  if (plan_.reach == model::Reach::kNone) return {};
  return {context_.pool->view(), plan_.terms.data(), plan_.rows[row]};
}

void Extras::change_embedding(model::Embedding embedding, int row, int id, float* values) const {
  const RowExtras extras = of(row);
  if (!extras.any()) return;
  const int hidden = context_.setup.spec.hidden;
  with_element_type(context_.setup.pages.dtype, [&]<class Element>(Element) {
    for (int col = 0; col < hidden; col += kChunkCols) {
      Chunk chunk;
      std::copy_n(values + col, kChunkCols, chunk);
      extras.change_embedding<Element>(embedding, id, col, chunk);
      std::copy_n(chunk, std::min(kChunkCols, hidden - col), values + col);
    }
  });
}

void Extras::change_panel(const LinearArgs& args, const Panel& panel, RowRange rows, float* sums) const {
  if (plan_.reach < (traits_of(args.linear).on_logit_rows ? model::Reach::kEnds : model::Reach::kOutputs))
    return;
  std::array<float, kLineCols> bias = {};
  if (const float* values = values_of(args.bias)) {
    const int count = std::min(panel.cols, unwrap(*args.weight).out - panel.col);
    for (int i = 0; i < count; ++i) bias[i] = values[panel.col + i];
  }
  const int site = site_of(args.layer, modules_of(context_.setup.spec, args.linear)[panel.part]);
  for (const ExtrasUnit& unit : plan_.units) {
    const int first = std::max(unit.first_row, rows.first);
    const int end = std::min(unit.first_row + unit.rows, rows.first + rows.count);
    if (first >= end) continue;
    const PanelWork work = {
        of(first), site, panel, {first, end - first}, bias.data(), sums + (first - rows.first) * kLineCols};
    replace_rows(context_.setup.pages.dtype, unwrap(*args.in), work);
    scale_and_shift(work);
  }
}

RowNorms::RowNorms(const Extras& extras, const Norm& base) : base_(base) {
  const int site = base.site;
  if (extras.reach() < model::Reach::kAll || site == Norm::kNoSite) return;
  for (const ExtrasUnit& unit : extras.units()) {
    const RowExtras own = extras.of(unit.first_row);
    if (!own.replaces_norm(site)) continue;
    const int size = own.extras(0).entry(site).size;
    const auto copy_of = [&](auto chunk_of, const Vector* vector) -> const Vector* {
      if (vector == nullptr) return nullptr;
      std::vector<float>& values = copies_.emplace_back().values;
      values.resize(size);
      for (int col = 0; col < size; col += kChunkCols)
        std::copy_n((own.*chunk_of)(site, values_of(vector), col), std::min(kChunkCols, size - col),
                    &values[col]);
      return &copies_.back();
    };
    Norm replaced = base;
    replaced.weight = copy_of(&RowExtras::norm_weight, base.weight);
    replaced.bias = copy_of(&RowExtras::norm_bias, base.bias);
    norms_.resize(unit.first_row, base);
    norms_.resize(unit.first_row + unit.rows, replaced);
  }
}

}  // namespace lorafleet::kernels::cpu
#endif
