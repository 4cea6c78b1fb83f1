// NeMo's LoRA tensors, which follow Megatron's fused layers, on the modules of the base's family.
#pragma once

#include "adapter/import/import.h"
#include "adapter/import/nemo_config.h"
#include "adapter/saved.h"
#include "formats/buffers.h"

namespace lorafleet::model {

// Throws InputError.
SavedAdapter translate_nemo(const ModelSpec& spec, const NemoConfig& config, QkvLayout layout,
                            std::span<const StoredTensor> tensors, Buffers& buffers);

// The same for one adapter of the older export: lora_weights.json and that adapter's tensors' files.
SavedAdapter translate_nemo_export(const ModelSpec& spec, const Json& index, QkvLayout layout,
                                   std::span<const AdapterFile> files, Buffers& buffers);

}  // namespace lorafleet::model
