// Packs an adapter, once at load, into the tiles that the kernels read.
#pragma once

#include <memory>
#include <span>

#include "adapter/adapter.h"
#include "kernels/cpu/context.h"

namespace lorafleet::kernels::cpu {

// Throws InputError if a weight overflows the pages' type.
std::unique_ptr<CpuPackedAdapter> pack_tiles(const Context& context, const model::AdapterLayout& layout,
                                             std::span<const model::LoraMatrices> matrices,
                                             const model::AdapterExtras& extras);

}  // namespace lorafleet::kernels::cpu
