// The base's weights are packed for the forward product. So the backward one is computed transposed: a line
// holds 32 of the step's rows, and the weights are the factors.
#include "kernels/cpu/training/products.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/linear/quantized.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/training/products.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/device/register_block.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kStretchTerms = 128;
constexpr int kPanelFloats = kLineCols * kLineCols;

struct TableTerms {
  Operand factors;
  const float* lines;
  int64_t line_stride;
  int count;

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_row) const {
    const float* own = factors.data + first_row * factors.row_stride;
    for (int term = 0; term < count; ++term)
      block.add(own + term * factors.col_stride, factors.row_stride,
                WholeLine<float>{lines + term * line_stride});
  }
};

struct PanelTerms {
  const float* weights;  // [panels][inputs][32]
  size_t panel_stride;
  const float* lines;  // [panels][32][32]
  int panels;

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_input) const {
    for (int panel = 0; panel < panels; ++panel) {
      const float* own = weights + panel * panel_stride + first_input * kLineCols;
#pragma GCC unroll 4
      for (int term = 0; term < kLineCols; ++term)
        block.add(own + term, kLineCols, WholeLine<float>{lines + panel * kPanelFloats + term * kLineCols});
    }
  }
};

// Pads `count` rows of `cols` to whole lines.
void pack_lines(const Operand& from, int count, int cols, float* lines) {
  if (cols < kLineCols) std::fill_n(lines, count * kLineCols, 0.0F);
  if (from.col_stride == 1) {
    for (int term = 0; term < count; ++term) {
      const float* row = from.data + term * from.row_stride;
      for (int col = 0; col < cols; col += kLanes)
        store(load_up_to(row + col, cols - col), lines + term * kLineCols + col);
    }
    return;
  }
  for (int col = 0; col < cols; ++col) {
    const float* column = from.data + col * from.col_stride;
#pragma GCC unroll 4
    for (int term = 0; term < count; ++term) lines[term * kLineCols + col] = column[term * from.row_stride];
  }
}

template <class Element>
void unpack_lines(const Element* lines, int inputs, float* to) {
  for (int input = 0; input < inputs; ++input)
    copy_line(WholeLine<Element>{lines + input * kLineCols}, to + input * kLineCols);
}

void unpack_paired_lines(const Bfloat16* lines, int inputs, float* to) {
  for (int input = 0; input < inputs; ++input) {
    for (int col = 0; col < kLineCols; ++col)
      to[input * kLineCols + col] = widen(lines[place_in_lines<Bfloat16>(true, input, col)]);
  }
}

}  // namespace

// Its `out` has at most kMaxTaskRows rows and one line of columns.
void multiply_tile(const TableProduct& tile) {
  const Table& out = tile.out;
  alignas(64) PanelSums sums;
  const bool in_place = out.cols == kLineCols && tile.factor == 1;
  if (!in_place && tile.adds) pack_lines(as_is(out), out.rows, out.cols, sums.data());
  alignas(64) float lines[kStretchTerms * kLineCols];
  for (int first = 0; first < tile.depth; first += kStretchTerms) {
    Operand a = tile.a;
    Operand b = tile.b;
    a.data += first * a.col_stride;
    b.data += first * b.row_stride;
    const int count = std::min(kStretchTerms, tile.depth - first);
    pack_lines(b, count, out.cols, lines);
    for_each_block(out.rows, Accumulation<TableTerms>{in_place ? out.data : sums.data(),
                                                      static_cast<size_t>(in_place ? out.stride : kLineCols),
                                                      {a, lines, kLineCols, count},
                                                      first == 0 && !tile.adds});
  }
  for (int row = 0; !in_place && row < out.rows; ++row) {
    for (int col = 0; col < out.cols; col += kLanes)
      store_up_to(hn::Mul(load(&sums[row * kLineCols + col]), splat(tile.factor)), out.row(row) + col,
                  out.cols - col);
  }
}

// Unpacks a panel to `weights`, and transposes the gradient of its outputs to `lines` [rows /
// 32][panels][32][32].
void prepare_panel(const BackProduct& product, int index, float* weights, float* lines) {
  const CpuMatrix& matrix = product.matrix;
  const Panel& panel = product.panels[index];
  weights += static_cast<size_t>(index) * matrix.in * kLineCols;
  if (panel.coding != Coding::kFloat) {
    unpack_quantized(panel, weights);
  } else if (matrix.paired) {
    unpack_paired_lines(reinterpret_cast<const Bfloat16*>(panel.data), matrix.in, weights);
  } else if (matrix.dtype == DType::kFloat32) {
    unpack_lines(reinterpret_cast<const float*>(panel.data), matrix.in, weights);
  } else {
    unpack_lines(reinterpret_cast<const Bfloat16*>(panel.data), matrix.in, weights);
  }
  const Table gradient = product.y_gradient.col_range(panel.col, panel.cols);
  for (int first = 0; first < gradient.rows; first += kLineCols) {
    float* own = lines + (first / kLineCols * product.panels.size() + index) * kPanelFloats;
    const int rows = std::min(kLineCols, gradient.rows - first);
    std::fill(own + panel.cols * kLineCols, own + kPanelFloats, 0.0F);
    pack_lines(transposed(gradient.row_range(first, rows)), panel.cols, rows, own);
  }
}

// For some inputs and one line of rows.
void multiply_prepared(const BackProduct& product, RowRange inputs, int line, const float* weights,
                       const float* lines) {
  constexpr int kStretchPanels = kStretchTerms / kLineCols;
  const auto panels = static_cast<int>(product.panels.size());
  const size_t panel_stride = static_cast<size_t>(product.matrix.in) * kLineCols;
  alignas(64) PanelSums sums;
  for (int first = 0; first < panels; first += kStretchPanels) {
    const PanelTerms terms = {weights + first * panel_stride + inputs.first * kLineCols, panel_stride,
                              lines + (line * panels + first) * kPanelFloats,
                              std::min(kStretchPanels, panels - first)};
    for_each_block(inputs.count, Accumulation<PanelTerms>{sums.data(), kLineCols, terms, first == 0});
  }
  for (int row = 0; row < std::min(kLineCols, product.in_gradient.rows - line * kLineCols); ++row) {
    float* to = product.in_gradient.row(line * kLineCols + row) + inputs.first;
#pragma GCC unroll 4
    for (int input = 0; input < inputs.count; ++input) to[input] += sums[input * kLineCols + row];
  }
}

}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(multiply_tile);
HWY_EXPORT(prepare_panel);
HWY_EXPORT(multiply_prepared);

void multiply_tables(ThreadPool& threads, std::span<const TableProduct> products) {
  const auto tiles_across = [](const TableProduct& product) { return ceil_div(product.out.cols, kLineCols); };
  const auto tiles_of = [&](const TableProduct& product) {
    return tiles_across(product) * ceil_div(product.out.rows, kMaxTaskRows);
  };
  std::vector<int> starts = {0};
  for (const TableProduct& product : products)
    starts.push_back(starts.back() + product.batches * tiles_of(product));
  threads.run(starts.back(), [&](int task, int /*thread*/) {
    const auto start = std::prev(std::ranges::upper_bound(starts, task));
    TableProduct tile = products[start - starts.begin()];
    const auto [batch, index] = std::div(task - *start, tiles_of(tile));
    const int row = index / tiles_across(tile) * kMaxTaskRows;
    const int col = index % tiles_across(tile) * kLineCols;
    tile.a.data += batch * tile.a.batch_stride + row * tile.a.row_stride;
    tile.b.data += batch * tile.b.batch_stride + col * tile.b.col_stride;
    tile.out.data += batch * tile.out_batch_stride;
    tile.out = tile.out.row_range(row, std::min(kMaxTaskRows, tile.out.rows - row))
                   .col_range(col, std::min(kLineCols, tile.out.cols - col));
    HWY_DYNAMIC_DISPATCH(multiply_tile)(tile);
  });
}

void multiply_by_panels(ThreadPool& threads, const BackProduct& product) {
  constexpr int kTaskInputs = kMaxTaskRows / 2;
  const int inputs = product.matrix.in;
  const auto panels = static_cast<int>(product.panels.size());
  const int at_once = ceil_div(panels, ceil_div(panels, kUnpackedOutputs / kLineCols));
  const int row_lines = ceil_div(product.y_gradient.rows, kLineCols);
  float* weights = product.scratch;
  float* lines = weights + static_cast<size_t>(kUnpackedOutputs) * inputs;
  for (int first = 0; first < panels; first += at_once) {
    BackProduct part = product;
    part.panels = product.panels.subspan(first, std::min(at_once, panels - first));
    threads.run(static_cast<int>(part.panels.size()), [&](int index, int /*thread*/) {
      HWY_DYNAMIC_DISPATCH(prepare_panel)(part, index, weights, lines);
    });
    threads.run(ceil_div(inputs, kTaskInputs) * row_lines, [&](int task, int /*thread*/) {
      const int input = task / row_lines * kTaskInputs;
      HWY_DYNAMIC_DISPATCH(multiply_prepared)(part, {input, std::min(kTaskInputs, inputs - input)},
                                              task % row_lines, weights, lines);
    });
  }
}

}  // namespace lorafleet::kernels::cpu
#endif
