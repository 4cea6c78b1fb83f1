// Reorders weights into lines, panels and tiles.
#include "kernels/cpu/pack.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "config/error.h"
#include "kernels/random.h"

namespace lorafleet::kernels::cpu {
namespace {

constexpr size_t kStorageBytes = size_t{256} << 20;
// Inputs that are packed together: 32 rows of as many stay in the first-level cache.
constexpr int kInputsAtOnce = 128;

// `panel` starts as zeros, which are the padding.
template <class Element>
void pack_panel(const model::TensorView& rows, model::DType dtype, Element* panel) {
  std::array<Element, kInputsAtOnce> row_values;
  for (int64_t first = 0; first < rows.cols; first += kInputsAtOnce) {
    const model::TensorView block =
        rows.slice({0, rows.rows}, {first, std::min<int64_t>(kInputsAtOnce, rows.cols - first)});
    for (int row = 0; row < block.rows; ++row) {
      block.read_row(row, row_values.data(), dtype);
      Element* column = panel + first * kLineCols + place_in_line<Element>(row);
      for (int input = 0; input < block.cols; ++input) column[input * kLineCols] = row_values[input];
    }
  }
}

// `matrix` is [lora_rank, cols], and piece_of(group, line) its place among the adapter's `pieces`.
template <class Element, class PieceOf>
void pack_lora_matrix(const model::TensorView& matrix, int layer, model::DType dtype, const PieceOf& piece_of,
                      Element* pieces) {
  std::vector<Element> row_values(matrix.cols);
  for (int lora_rank = 0; lora_rank < matrix.rows; ++lora_rank) {
    matrix.read_row(lora_rank, row_values.data(), dtype);
    if (!std::ranges::all_of(row_values, [](Element value) { return std::isfinite(widen(value)); })) {
      throw InputError(
          fmt::format("an adapter weight in layer {} is too large for {}", layer, model::name_of(dtype)));
    }
    for (int col = 0; col < matrix.cols; col += kLineCols) {
      const size_t piece = piece_of(lora_rank / model::kTileRanks, col / kLineCols);
      Element* line = pieces + piece * kPieceElements + lora_rank % model::kTileRanks * kLineCols;
      const int count = std::min<int64_t>(kLineCols, matrix.cols - col);
      for (int i = 0; i < count; ++i) line[place_in_line<Element>(i)] = row_values[col + i];
    }
  }
}

}  // namespace

std::unique_ptr<CpuMatrix> MatrixPacker::allocate(model::Linear linear,
                                                  std::span<const model::ModuleShape> parts) {
  auto matrix = std::make_unique<CpuMatrix>();
  matrix->dtype = dtype_;
  matrix->in = parts.front().in;
  for (int part = 0; part < std::ssize(parts); ++part) {
    invariant(parts[part].in == matrix->in, "the parts of a matrix have the same inputs");
    for (int col = 0; col < parts[part].out; col += kLineCols) {
      matrix->panels.push_back({part, col, matrix->out + col, std::min(kLineCols, parts[part].out - col)});
    }
    matrix->out += parts[part].out;
  }
  if (linear == model::Linear::kGateUp) std::ranges::stable_sort(matrix->panels, {}, &Panel::part_col);

  const size_t bytes = matrix->panels.size() * matrix->panel_bytes();
  matrix->storage = storage_.lock();
  if (!matrix->storage || used_bytes_ + bytes > matrix->storage->size()) {
    storage_ = matrix->storage = std::make_shared<Mapping>(std::max(bytes, kStorageBytes), PageSize::kHuge);
    used_bytes_ = 0;
  }
  matrix->data = matrix->storage->data() + used_bytes_;
  used_bytes_ += bytes;
  return matrix;
}

std::unique_ptr<CpuMatrix> MatrixPacker::pack(model::Linear linear,
                                              std::span<const model::TensorView> parts) {
  std::vector<model::ModuleShape> shapes;
  for (const auto& part : parts) shapes.push_back({static_cast<int>(part.cols), static_cast<int>(part.rows)});
  auto matrix = allocate(linear, shapes);
  threads_.run(std::ssize(matrix->panels), [&](int index, int /*thread*/) {
    const Panel& panel = matrix->panels[index];
    const model::TensorView rows = parts[panel.part].slice({panel.part_col, panel.cols}, {0, matrix->in});
    with_element_type(dtype_, [&]<class Element>(Element) {
      pack_panel(rows, dtype_, reinterpret_cast<Element*>(matrix->panel_data(index)));
    });
  });
  return matrix;
}

std::unique_ptr<CpuMatrix> MatrixPacker::pack_random(const BackendSetup& setup, model::Linear linear,
                                                     float amplitude, uint64_t seed) {
  std::vector<model::ModuleShape> shapes;
  for (const auto module : model::modules_of(setup.spec, linear))
    shapes.push_back(rank_shape_of(setup.spec, module, setup.tp_rank));
  auto matrix = allocate(linear, shapes);
  // The padding is random too, which is harmless: its outputs are never stored.
  threads_.run(std::ssize(matrix->panels), [&](int panel, int /*thread*/) {
    std::array<float, kLineCols> line;
    for (int input = 0; input < matrix->in; ++input) {
      const uint64_t key = draw_key(seed, panel, input);
      for (int col = 0; col < kLineCols; ++col) line[col] = amplitude * (2 * draw_uniform(key, col) - 1);
      std::byte* to = matrix->panel_data(panel) + model::size_of(dtype_) * kLineCols * input;
      model::convert(line.data(), model::DType::kFloat32, to, dtype_, kLineCols);
    }
  });
  return matrix;
}

void unpack_row(const CpuMatrix& matrix, int row, float* to) {
  invariant(row >= 0 && row < matrix.out, "a token or a position lies within its table");
  with_element_type(matrix.dtype, [&]<class Element>(Element) {
    const Element* column = reinterpret_cast<const Element*>(matrix.panel_data(row / kLineCols)) +
                            place_in_line<Element>(row % kLineCols);
    for (int input = 0; input < matrix.in; ++input) to[input] = widen(column[input * kLineCols]);
  });
}

std::unique_ptr<CpuPackedAdapter> pack_tiles(const model::PageLayout& pages,
                                             const model::AdapterLayout& layout,
                                             std::span<const model::LoraMatrices> matrices,
                                             const model::AdapterArrays& arrays) {
  invariant(matrices.size() == layout.targets.size(), "an adapter has one pair of matrices a target");
  auto packed = std::make_unique<CpuPackedAdapter>();
  packed->layout = layout;
  packed->tiles = Mapping(layout.tiles * pages.tile_bytes(), PageSize::kHuge);
  const int first_tile = layout.tiles - static_cast<int>(arrays.bytes.size() / pages.tile_bytes());
  packed->arrays = {.first_tile = first_tile, .reach = arrays.reach, .vocab = arrays.vocab};
  std::ranges::copy(arrays.bytes, packed->tiles.data() + first_tile * pages.tile_bytes());
  with_element_type(pages.dtype, [&]<class Element>(Element) {
    auto* pieces = reinterpret_cast<Element*>(packed->tiles.data());
    for (size_t i = 0; i < matrices.size(); ++i) {
      const model::TargetTiles& target = layout.targets[i];
      const int in_lines = ceil_div(static_cast<int>(matrices[i].a.cols), kLineCols);
      const auto in_a = [&](int group, int line) { return a_piece(target, in_lines, group, line); };
      const auto in_b = [&](int group, int line) { return b_piece(target, group, line); };
      pack_lora_matrix(matrices[i].a, target.target.layer, pages.dtype, in_a, pieces);
      pack_lora_matrix(matrices[i].b.transposed(), target.target.layer, pages.dtype, in_b, pieces);
    }
  });
  return packed;
}

}  // namespace lorafleet::kernels::cpu
