// The base model's modules as PEFT sees them, each with the tensors that an adapter holds for it.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "model/family.h"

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
  int expert = 0;
  NormSite site = NormSite::kAttention;  // Of a norm.

  const StoredTensor* a = nullptr;
  const StoredTensor* b = nullptr;
  const StoredTensor* lora_bias = nullptr;
  const StoredTensor* magnitude = nullptr;
  const StoredTensor* token_rows = nullptr;
  SavedParameter weight;
  SavedParameter bias;

  // What the config says, once select_modules() has run.
  bool has_lora = false;
  std::vector<std::string> weight_paths;  // If target_parameters gives it the LoRA: what the patterns see.
  bool is_saved = false;                  // It has a private copy, by modules_to_save.
  std::vector<int> tokens;                // The trainable ones.

  const std::string& path() const { return paths.front(); }
  bool is(Module module) const { return !parts.empty() && parts.front().module == module; }
  bool is_expert() const { return !parts.empty() && model::is_expert(parts.front().module); }
  bool is_embedding() const { return kind == ModuleKind::kTokens || kind == ModuleKind::kPositions; }
  bool is_end() const { return kind == ModuleKind::kTokens || kind == ModuleKind::kHead; }
};

struct SavedPair {
  const StoredTensor* a = nullptr;
  const StoredTensor* b = nullptr;
};

// The LoRAs on one layer's fused experts. PEFT names them after its wrappers, of which the first parameter
// that it adapts gets the inner one, and the last the outer one.
struct SavedExperts {
  std::string trained_path;  // Of their module.
  SavedPair inner;
  SavedPair outer;
};

struct Inventory {
  // Of each layer's experts only the first is listed, unless the tensors are laid out expert by expert.
  std::vector<SavedModule> modules;
  bool by_expert = false;
  std::map<int, SavedExperts> fused;  // By layer.
  bool experts_passed_over = false;   // target_modules names them, and there are no tensors for them.
  std::vector<const StoredTensor*> of_towers;

  SavedModule& the(ModuleKind kind);  // kHead or kTokens.
};

// Throws InputError for a tensor that has no place, or one that is taken.
// With `headless`, they were saved from a model without its head, whose paths lack the body's name.
Inventory take_inventory(const ModelSpec& spec, std::span<const StoredTensor> tensors, bool headless = false);

// Whether any weight is not zero. Throws InputError if one is not finite.
bool check_weights(const TensorView& values, const StoredTensor& source);

}  // namespace lorafleet::model
