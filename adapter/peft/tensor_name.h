// Splits the name of an adapter's tensor into a module's path and the tensor's part in that module.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lorafleet::model {

// kWeight and kBias are whole parameters of the module itself.
enum class TensorRole : uint8_t {
  kLoraA,
  kLoraB,
  kEmbeddingA,
  kEmbeddingB,
  kLoraBias,
  kMagnitude,
  kTokenRows,
  kWeight,
  kBias
};

// Whose parameter a name says that it is: the module's, that of the base's module inside a wrapper of PEFT's
// (base_layer, original_module), or that of a private copy (modules_to_save).
enum class Holder : uint8_t { kModule, kWrapped, kCopy };

struct TensorName {
  TensorRole role = TensorRole::kLoraA;
  Holder holder = Holder::kModule;
  std::string path;          // As the plain model has it: model.layers.0.self_attn.q_proj.
  std::string trained_path;  // With what wrappers added. The config's patterns were written for this.
};

bool is_for_tower(std::string_view name);  // Of a multimodal model.

// Throws InputError for a tensor that is no part of what is computed, naming the feature where it is known.
TensorName parse_tensor_name(std::string_view name);

}  // namespace lorafleet::model
