// Reads a dict of tensors that torch.save wrote, without running anything in it.
#pragma once

#include "formats/buffers.h"
#include "formats/safetensors.h"

namespace lorafleet::model {

// In the dict's order. A tensor's bytes lie in `file` if it is row-major there, and else in `buffers`.
// Throws InputError.
std::vector<StoredTensor> read_torch_file(std::span<const std::byte> file, Buffers& buffers);

}  // namespace lorafleet::model
