// Splits the name of an adapter's tensor into a module's path and the tensor's part in that module.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lorafleet::model {

// kBaseWeight is a full copy of the module's own matrix.
enum class TensorRole : uint8_t { kLoraA, kLoraB, kBaseWeight };

struct TensorName {
  TensorRole role = TensorRole::kLoraA;
  std::string path;          // As the plain model has it: model.layers.0.self_attn.q_proj.
  std::string trained_path;  // With what wrappers added. The config's patterns were written for this.
};

// Throws InputError for a tensor that is no part of plain LoRA, naming the feature where it is known.
TensorName parse_tensor_name(std::string_view name);

}  // namespace lorafleet::model
