// Packs an adapter, once at load, into the tiles that the kernels read.
#pragma once

#include <memory>
#include <span>

#include "kernels/cpu/handles.h"
#include "model/adapter.h"

namespace lorafleet::kernels::cpu {

// Throws InputError if a weight overflows the pages' type.
std::unique_ptr<CpuPackedAdapter> pack_tiles(const model::PageLayout& pages,
                                             const model::AdapterLayout& layout,
                                             std::span<const model::LoraMatrices> matrices,
                                             const model::AdapterArrays& arrays);

}  // namespace lorafleet::kernels::cpu
