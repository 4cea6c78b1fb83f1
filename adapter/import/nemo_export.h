// NeMo's older export: lora_weights.json lists adapters by slot, and each tensor is a headerless file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "adapter/adapter.h"
#include "base/json.h"
#include "formats/safetensors.h"

namespace lorafleet::model {

struct NemoSlot {
  std::string slot;  // As in its files' names.
  std::string key;   // The adapter's id.
  int lora_rank = 0;
};

// One or more, with distinct keys. Throws InputError.
std::vector<NemoSlot> read_nemo_slots(const Json& index);

bool is_nemo_tensor_file(std::string_view name);
std::string slot_of_file(std::string_view name);  // Empty if it has none.

struct NemoExport {
  int lora_rank = 0;
  std::vector<StoredTensor>
      tensors;  // Named as in a .nemo archive, but [in, lora_rank] and [lora_rank, out].
};

// `files` has the tensors of one slot. Throws InputError.
NemoExport read_nemo_export(const ModelSpec& spec, const Json& index, std::span<const AdapterFile> files);

}  // namespace lorafleet::model
