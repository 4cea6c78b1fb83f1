// llama.cpp's adapters: a lora_a and a lora_b for tensors of the base, whose rows are in the base's GGUF
// order.
#pragma once

#include "adapter/saved.h"
#include "formats/buffers.h"

namespace lorafleet::model {

// Throws InputError.
SavedAdapter translate_gguf(const ModelSpec& spec, std::span<const std::byte> file, Buffers& buffers);

}  // namespace lorafleet::model
