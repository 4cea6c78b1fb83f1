// Reorders an adapter's matrices into lines and pieces.
#include "kernels/cpu/lora/tiles.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace lorafleet::kernels::cpu {
namespace {

bool is_paired(model::Module module) {
  return std::ranges::none_of(model::kLinears, [&](const model::LinearTraits& linear) {
    return linear.first == module && !has_paired_products(linear.product);
  });
}

// `matrix` is [lora_rank, cols]. piece_of(group, line) is a piece's place among the adapter's `pieces`, and
// place_of(lora_rank, col) a value's place in its piece.
template <class Element, class PieceOf, class PlaceOf>
void pack_lora_matrix(const TensorView& matrix, int layer, DType dtype, const PieceOf& piece_of,
                      const PlaceOf& place_of, Element* pieces) {
  std::vector<Element> row_values(matrix.cols);
  for (int lora_rank = 0; lora_rank < matrix.rows; ++lora_rank) {
    matrix.read_row(lora_rank, row_values.data(), dtype);
    if (!std::ranges::all_of(row_values, [](Element value) { return std::isfinite(widen(value)); })) {
      throw InputError(
          fmt::format("an adapter weight in layer {} is too large for {}", layer, name_of(dtype)));
    }
    for (int col = 0; col < matrix.cols; col += kLineCols) {
      const size_t piece = piece_of(lora_rank / model::kTileRanks, col / kLineCols);
      Element* to = pieces + piece * kPieceElements;
      const int count = std::min<int64_t>(kLineCols, matrix.cols - col);
      for (int i = 0; i < count; ++i) to[place_of(lora_rank % model::kTileRanks, i)] = row_values[col + i];
    }
  }
}

}  // namespace

std::unique_ptr<CpuPackedAdapter> pack_tiles(const Context& context, const model::AdapterLayout& layout,
                                             std::span<const model::LoraMatrices> matrices,
                                             const model::AdapterExtras& extras) {
  invariant(matrices.size() == layout.targets.size(), "an adapter has one pair of matrices a target");
  const model::PageLayout& pages = context.setup.pages;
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
      const bool paired = context.paired && is_paired(target.target.module);
      const auto in_lines_of = [=](int lora_rank, int col) {
        return place_in_lines<Element>(paired, lora_rank, col);
      };
      const int layer = target.target.layer;
      paired ? pack_lora_matrix(
                   matrices[i].a, layer, pages.dtype, in_a,
                   [](int lora_rank, int col) { return place_in_quads(lora_rank, col); }, pieces)
             : pack_lora_matrix(matrices[i].a, layer, pages.dtype, in_a, in_lines_of, pieces);
      pack_lora_matrix(matrices[i].b.transposed(), layer, pages.dtype, in_b, in_lines_of, pieces);
    }
  });
  return packed;
}

}  // namespace lorafleet::kernels::cpu
