// Packs an adapter into tiles whose 16-byte vectors are the tensor cores' fragments, lane by lane.
//
// A: [step 8][rank 8][t 4][i 8] is input 32 step + 8 t + i.
// B: [quarter 4][f 2][g 8][t 4][j 4][e 2] is rank 2 t + e of output 64 quarter + 8 g + 4 f + j.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "adapter/adapter.h"
#include "kernels/operations.h"

namespace lorafleet::kernels::cuda {

struct CudaPackedAdapter final : PackedAdapter {
  model::AdapterLayout layout;
  std::vector<uint16_t> tiles;
  ResidentExtras extras;  // Without the pages.
};

// Throws InputError if a weight overflows `dtype`.
std::unique_ptr<CudaPackedAdapter> pack_tiles(const model::AdapterLayout& layout,
                                              std::span<const model::LoraMatrices> matrices,
                                              const model::AdapterExtras& extras, DType dtype);

}  // namespace lorafleet::kernels::cuda
