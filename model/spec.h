// What a model is, as data: the one decoder reads this and nothing else about a family.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/tensor.h"

namespace lorafleet::model {

// A projection that an adapter may change. A checkpoint's fused tensor (qkv_proj, c_attn) is several.
enum class Module : uint8_t { kQuery, kKey, kValue, kOutput, kGate, kUp, kDown, kHead };
inline constexpr int kModuleCount = 8;

// One GEMM: modules that read the same input, with their outputs side by side. kHead's layer index is 0.
enum class Linear : uint8_t { kQkv, kOutput, kGateUp, kDown, kHead };

enum class NormKind : uint8_t { kRms, kLayer };
enum class Activation : uint8_t { kSilu, kGelu, kGeluTanh, kRelu };

// Rotates element i with element i + rotary_dim / 2 of each query and key head, by position × frequency.
struct Rope {
  int rotary_dim = 0;              // 0 for learned positions. The rest of a head passes through.
  std::vector<float> frequencies;  // [rotary_dim / 2], scaling applied.
  std::vector<float>
      long_frequencies;  // LongRoPE only: for every position of a sequence over `long_above` tokens.
  int long_above = 0;    // 0 without LongRoPE.
  float factor = 1;      // Multiplies cosines and sines.
};

struct ModelSpec {
  std::string family;  // config.json's model_type.
  int layers = 0;
  int hidden = 0;
  int intermediate = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab = 0;
  int max_positions = 0;
  NormKind norm = NormKind::kRms;  // kLayer norms have a bias.
  float norm_epsilon = 0;
  Activation activation = Activation::kSilu;
  bool gated_mlp = true;  // Without a gate, kGateUp holds kUp alone.
  bool qk_norm = false;   // An RMS norm on each query and key head, before the rotation.
  bool tied_head = false;
  std::array<bool, kModuleCount> has_bias = {};
  Rope rope;
  std::vector<int> windows;  // [layers]: a row sees this many positions, itself included; 0 for all.
  std::vector<float> attention_scales;   // [layers]: multiplies query · key.
  DType stored_dtype = DType::kFloat32;  // As config.json states it.
};

struct ModuleShape {
  int in = 0;
  int out = 0;
};

ModuleShape shape_of(const ModelSpec& spec, Module module);
std::span<const Module> modules_of(const ModelSpec& spec, Linear linear);  // In output order.
uint64_t parameter_count(const ModelSpec& spec);                           // A tied head counts once.

// Reads config.json. Throws InputError, naming the architecture or setting that cannot be computed.
ModelSpec read_spec(const std::filesystem::path& folder);

// Equal for two copies of one model, whatever their paths. It needs no weights, which a gateway lacks.
std::string fingerprint_of(const ModelSpec& spec);

// The model's context length, or --max-model-len. Throws InputError if that asks for more than the model has.
int context_length(const ModelSpec& spec, std::optional<int> requested);

}  // namespace lorafleet::model
