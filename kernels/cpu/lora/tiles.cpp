// Reorders an adapter's matrices into lines and pieces.
#include "kernels/cpu/lora/tiles.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace lorafleet::kernels::cpu {
namespace {

// `matrix` is [lora_rank, cols], and piece_of(group, line) its place among the adapter's `pieces`.
template <class Element, class PieceOf>
void pack_lora_matrix(const TensorView& matrix, int layer, DType dtype, const PieceOf& piece_of,
                      Element* pieces) {
  std::vector<Element> row_values(matrix.cols);
  for (int lora_rank = 0; lora_rank < matrix.rows; ++lora_rank) {
    matrix.read_row(lora_rank, row_values.data(), dtype);
    if (!std::ranges::all_of(row_values, [](Element value) { return std::isfinite(widen(value)); })) {
      throw InputError(
          fmt::format("an adapter weight in layer {} is too large for {}", layer, name_of(dtype)));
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

std::unique_ptr<CpuPackedAdapter> pack_tiles(const model::PageLayout& pages,
                                             const model::AdapterLayout& layout,
                                             std::span<const model::LoraMatrices> matrices,
                                             const model::AdapterExtras& extras) {
  invariant(matrices.size() == layout.targets.size(), "an adapter has one pair of matrices a target");
  auto packed = std::make_unique<CpuPackedAdapter>();
  packed->layout = layout;
  packed->tiles = Mapping(layout.tiles * pages.tile_bytes(), PageSize::kHuge);
  const int first_tile = layout.tiles - static_cast<int>(extras.bytes.size() / pages.tile_bytes());
  packed->extras = {.first_tile = first_tile, .reach = extras.reach, .vocab = extras.vocab};
  std::ranges::copy(extras.bytes, packed->tiles.data() + first_tile * pages.tile_bytes());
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
