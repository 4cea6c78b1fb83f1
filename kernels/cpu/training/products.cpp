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

// The terms that one panel's outputs make.
template <class Factor>
constexpr int kPanelTerms = kIsPair<Factor> ? kHalfLine : kLineCols;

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

template <class Factor>
struct PanelTerms {
  static constexpr int kTerms = kPanelTerms<Factor>;
  const Factor* weights;  // [panels][inputs][terms]
  size_t panel_stride;
  const Factor* lines;  // [panels][terms][32]
  int panels;

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_input) const {
    for (int panel = 0; panel < panels; ++panel) {
      const Factor* own = weights + panel * panel_stride + first_input * kTerms;
#pragma GCC unroll 4
      for (int term = 0; term < kTerms; ++term)
        block.add(own + term, kTerms, WholeLine<Factor>{lines + (panel * kTerms + term) * kLineCols});
    }
  }
};

template <class V>
HWY_INLINE void transpose(V (&square)[kLanes]) {
  if constexpr (kLanes > 1) {
    const hn::DFromV<V> lanes;
#pragma GCC unroll 4
    for (int round = 1; round < kLanes; round *= 2) {
      V next[kLanes];
#pragma GCC unroll 8
      for (int i = 0; i < kLanes / 2; ++i) {
        next[i] = ConcatEven(lanes, square[2 * i + 1], square[2 * i]);
        next[kLanes / 2 + i] = ConcatOdd(lanes, square[2 * i + 1], square[2 * i]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = next[i];
    }
  }
}

// Calls use(row, col, values) for each vector of the transpose [cols, rows] of `from`, padded with zeros.
template <class Use>
HWY_INLINE void for_each_transposed(const float* from, int64_t stride, int rows, int cols, const Use& use) {
  for (int row = 0; row < rows; row += kLanes) {
    for (int col = 0; col < cols; col += kLanes) {
      Vec square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i)
        square[i] = row + i < rows ? load_up_to(from + (row + i) * stride + col, cols - col) : splat(0);
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (col + i < cols) use(col + i, row, square[i]);
      }
    }
  }
}

// Pads `count` rows of `cols` to whole lines. One of the operand's strides is 1.
void pack_lines(const Operand& from, int count, int cols, float* lines) {
  for (int term = 0; term < count; ++term) {
    for (int col = round_up(cols, kLanes); col < kLineCols; col += kLanes)
      store(splat(0), lines + term * kLineCols + col);
  }
  if (from.col_stride != 1) {
    return for_each_transposed(from.data, from.col_stride, cols, count,
                               [&](int term, int col, Vec values)
                                   HWY_ATTR { store(values, lines + term * kLineCols + col); });
  }
  for (int term = 0; term < count; ++term) {
    const float* row = from.data + term * from.row_stride;
    for (int col = 0; col < cols; col += kLanes)
      store(load_up_to(row + col, cols - col), lines + term * kLineCols + col);
  }
}

template <class Element>
void unpack_lines(const Element* lines, int inputs, float* to) {
  for (int input = 0; input < inputs; ++input)
    copy_line(WholeLine<Element>{lines + input * kLineCols}, to + input * kLineCols);
}

// From pairs of inputs, a line for each, to pairs of outputs [inputs][16].
template <class Factor>
void pair_outputs(const Factor* lines, int inputs, Factor* to) {
  const hn::ScalableTag<decltype(Factor::bits)> words;
  const auto upper = hn::Set(words, 0xffff0000U);
  for (int input = 0; input < inputs; input += 2) {
    const VecPair line = load_pair(lines + input * kHalfLine, 0);
    const auto even = ConcatEven(words, BitCast(words, line.high), BitCast(words, line.low));
    const auto odd = ConcatOdd(words, BitCast(words, line.high), BitCast(words, line.low));
    const auto first = Or(AndNot(upper, even), hn::ShiftLeft<16>(odd));
    store(BitCast(Floats(), first), to + input * kHalfLine);
    store(BitCast(Floats(), OrAnd(hn::ShiftRight<16>(even), odd, upper)), to + (input + 1) * kHalfLine);
  }
}

template <class Factor>
void unpack_panel(const CpuMatrix& matrix, const Panel& panel, float* to) {
  if (panel.coding != Coding::kFloat) {
    unpack_quantized(panel, to);
    if constexpr (kIsPair<Factor>) round_all(to, matrix.in * kLineCols, reinterpret_cast<Factor*>(to));
  } else if constexpr (kIsPair<Factor>) {
    pair_outputs(reinterpret_cast<const Factor*>(panel.data), matrix.in, reinterpret_cast<Factor*>(to));
  } else {
    with_weight_type(matrix.dtype, [&]<class Element>(Element) {
      unpack_lines(reinterpret_cast<const Element*>(panel.data), matrix.in, to);
    });
  }
}

// Unpacks a panel to `weights`, and transposes the gradient of its outputs to `lines`, which are
// [rows / 32][panels][terms][32].
template <class Factor>
void prepare_as(const BackProduct& product, int index, float* weights, float* lines) {
  constexpr int kTerms = kPanelTerms<Factor>;
  const Panel& panel = product.panels[index];
  unpack_panel<Factor>(product.matrix, panel,
                       weights + static_cast<size_t>(index) * product.matrix.in * kLineCols);
  const Table gradient = product.y_gradient.col_range(panel.col, panel.cols);
  for (int first = 0; first < gradient.rows; first += kLineCols) {
    const int rows = std::min(kLineCols, gradient.rows - first);
    alignas(64) float terms[kLineCols * kLineCols];
    pack_lines(as_is(gradient.row_range(first, rows)), rows, panel.cols, terms);
    if constexpr (kIsPair<Factor>) round_all(terms, rows * kLineCols, reinterpret_cast<Factor*>(terms));
    pack_lines({terms, 1, kTerms}, kTerms, rows,
               lines + (first / kLineCols * product.panels.size() + index) * kTerms * kLineCols);
  }
}

// For some inputs and one line of rows.
template <class Factor>
void multiply_as(const BackProduct& product, RowRange inputs, int line, const float* weights,
                 const float* lines) {
  constexpr int kTerms = kPanelTerms<Factor>;
  constexpr int kStretchPanels = kStretchTerms / kTerms;
  const auto panels = static_cast<int>(product.panels.size());
  const size_t panel_stride = static_cast<size_t>(product.matrix.in) * kLineCols;
  alignas(64) PanelSums sums;
  for (int first = 0; first < panels; first += kStretchPanels) {
    const PanelTerms<Factor> terms = {
        reinterpret_cast<const Factor*>(weights) + first * panel_stride + inputs.first * kTerms, panel_stride,
        reinterpret_cast<const Factor*>(lines) + (line * panels + first) * kTerms * kLineCols,
        std::min(kStretchPanels, panels - first)};
    for_each_block(inputs.count, Accumulation<PanelTerms<Factor>>{sums.data(), kLineCols, terms, first == 0});
  }
  const int rows = std::min(kLineCols, product.in_gradient.rows - line * kLineCols);
  for_each_transposed(
      sums.data(), kLineCols, inputs.count, rows, [&](int row, int input, Vec values) HWY_ATTR {
        float* to = product.in_gradient.row(line * kLineCols + row) + inputs.first + input;
        store_up_to(hn::Add(values, load_up_to(to, inputs.count - input)), to, inputs.count - input);
      });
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
    // A copy pays only if many blocks of rows read it.
    const bool packs = b.col_stride != 1 || out.cols < kLineCols || out.rows > 2 * kTallRows;
    if (packs) pack_lines(b, count, out.cols, lines);
    for_each_block(out.rows, Accumulation<TableTerms>{
                                 in_place ? out.data : sums.data(),
                                 static_cast<size_t>(in_place ? out.stride : kLineCols),
                                 {a, packs ? lines : b.data, packs ? kLineCols : b.row_stride, count},
                                 first == 0 && !tile.adds});
  }
  for (int row = 0; !in_place && row < out.rows; ++row) {
    for (int col = 0; col < out.cols; col += kLanes)
      store_up_to(hn::Mul(load(&sums[row * kLineCols + col]), splat(tile.factor)), out.row(row) + col,
                  out.cols - col);
  }
}

void prepare_panel(const BackProduct& product, int index, float* weights, float* lines) {
  if (!product.matrix.paired) return prepare_as<float>(product, index, weights, lines);
  if_native([&]<class Factor>(Factor) { prepare_as<Factor>(product, index, weights, lines); });
}

void multiply_prepared(const BackProduct& product, RowRange inputs, int line, const float* weights,
                       const float* lines) {
  if (!product.matrix.paired) return multiply_as<float>(product, inputs, line, weights, lines);
  if_native([&]<class Factor>(Factor) { multiply_as<Factor>(product, inputs, line, weights, lines); });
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
