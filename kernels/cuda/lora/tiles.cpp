// Converts and reorders an adapter's matrices, a row at a time.
#include "kernels/cuda/lora/tiles.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace lorafleet::kernels::cuda {
namespace {

using model::kTileCols;
using model::kTileElements;
using model::kTileRanks;

// Reads rows of one matrix in the model's type, padded with zeros to a multiple of eight.
class RowReader {
 public:
  RowReader(const TensorView& matrix, DType dtype, int layer)
      : matrix_(matrix), dtype_(dtype), layer_(layer), row_((matrix.cols + 7) / 8 * 8) {}

  const std::vector<uint16_t>& read(int row) {
    matrix_.read_row(row, row_.data(), dtype_);
    const uint16_t exponent = dtype_ == DType::kBfloat16 ? 0x7f80 : 0x7c00;
    if (std::ranges::any_of(row_, [exponent](uint16_t bits) { return (bits & exponent) == exponent; })) {
      throw InputError(
          fmt::format("a weight of the adapter in layer {} overflows {}", layer_, name_of(dtype_)));
    }
    return row_;
  }

 private:
  TensorView matrix_;
  DType dtype_;
  int layer_;
  std::vector<uint16_t> row_;
};

void pack_a(const model::TargetTiles& target, const TensorView& a, DType dtype, uint16_t* tiles) {
  RowReader reader(a, dtype, target.target.layer);
  for (int rank = 0; rank < a.rows; ++rank) {
    const std::vector<uint16_t>& row = reader.read(rank);
    for (int col = 0; col < a.cols; col += 8) {
      uint16_t* tile = tiles + size_t{kTileElements} * target.a_tile(rank / kTileRanks, col / kTileCols);
      std::copy_n(&row[col], 8, tile + col % kTileCols / 32 * 256 + rank % kTileRanks * 32 + col % 32);
    }
  }
}

void pack_b(const model::TargetTiles& target, const TensorView& b, DType dtype, uint16_t* tiles) {
  RowReader reader(b, dtype, target.target.layer);
  for (int out = 0; out < b.rows; ++out) {
    const std::vector<uint16_t>& row = reader.read(out);
    const int place = out % kTileCols / 64 * 512 + out % 8 / 4 * 256 + out % 64 / 8 * 32 + out % 4 * 2;
    for (int rank = 0; rank < b.cols; rank += 2) {
      uint16_t* tile = tiles + size_t{kTileElements} * target.b_tile(rank / kTileRanks, out / kTileCols);
      std::copy_n(&row[rank], 2, tile + place + rank % kTileRanks * 4);
    }
  }
}

}  // namespace

std::unique_ptr<CudaPackedAdapter> pack_tiles(const model::AdapterLayout& layout,
                                              std::span<const model::LoraMatrices> matrices,
                                              const model::AdapterExtras& extras, DType dtype) {
  invariant(matrices.size() == layout.targets.size(), "each target has its matrices");
  auto packed = std::make_unique<CudaPackedAdapter>();
  packed->layout = layout;
  packed->tiles.resize(size_t{kTileElements} * layout.tiles);
  const int extras_tiles = static_cast<int>(extras.bytes.size() / (kTileElements * sizeof(uint16_t)));
  packed->extras = {.first_tile = layout.tiles - extras_tiles, .reach = extras.reach, .vocab = extras.vocab};
  std::ranges::copy(extras.bytes,
                    std::as_writable_bytes(std::span(packed->tiles)).last(extras.bytes.size()).begin());
  for (size_t i = 0; i < matrices.size(); ++i) {
    const model::TargetTiles& target = layout.targets[i];
    const auto& [a, b] = matrices[i];
    invariant(model::groups_of(static_cast<int>(a.rows)) == target.groups && b.cols == a.rows &&
                  model::strips_of(a.cols) == target.a_strips && model::strips_of(b.rows) == target.b_strips,
              "an adapter's matrices fit its layout");
    pack_a(target, a, dtype, packed->tiles.data());
    pack_b(target, b, dtype, packed->tiles.data());
  }
  return packed;
}

}  // namespace lorafleet::kernels::cuda
