// The base model's modules as PEFT sees them, each with the tensors that an adapter holds for it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/family.h"
#include "model/formats/safetensors.h"

namespace lorafleet::model {

enum class ModuleKind : uint8_t { kProjection, kHead, kTokens, kPositions, kNorm };

// One parameter, by what its name says of its Holder.
struct SavedParameter {
  const StoredTensor* plain = nullptr;
  const StoredTensor* wrapped = nullptr;
  const StoredTensor* copy = nullptr;
};

struct SavedModule {
  ModuleKind kind = ModuleKind::kProjection;
  std::vector<std::string> paths;  // See ModulePaths.
  int layer = 0;
  // The weight is [out, in], [entries, hidden], or a norm's [1, size].
  int64_t rows = 0;
  int64_t cols = 0;
  bool transposed = false;  // The files hold it the other way round.
  bool has_bias = false;
  std::vector<StoredLinear::Part> parts;  // Of a linear layer.
  NormSite site = NormSite::kAttention;   // Of a norm.

  const StoredTensor* a = nullptr;
  const StoredTensor* b = nullptr;
  const StoredTensor* lora_bias = nullptr;
  const StoredTensor* magnitude = nullptr;
  const StoredTensor* token_rows = nullptr;
  SavedParameter weight;
  SavedParameter bias;

  // What the config says, once select_modules() has run.
  bool has_lora = false;
  bool is_saved = false;    // It has a private copy, by modules_to_save.
  std::vector<int> tokens;  // The trainable ones.

  const std::string& path() const { return paths.front(); }
  bool is_embedding() const { return kind == ModuleKind::kTokens || kind == ModuleKind::kPositions; }
  bool is_end() const { return kind == ModuleKind::kTokens || kind == ModuleKind::kHead; }
};

struct Inventory {
  std::vector<SavedModule> modules;  // The linear layers are in the order of Adapter::targets.

  SavedModule& the(ModuleKind kind);  // kHead or kTokens.
};

// Throws InputError for a tensor that has no place, or one that is taken.
Inventory take_inventory(const ModelSpec& spec, std::span<const StoredTensor> tensors);

// Whether any weight is not zero. Throws InputError if one is not finite.
bool check_weights(const TensorView& values, const StoredTensor& source);

}  // namespace lorafleet::model
