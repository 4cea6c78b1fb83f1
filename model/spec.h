// What a model is, as data: the one decoder reads this and nothing else about a family.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/tensor.h"

namespace lorafleet::model {

// A projection that an adapter may change. A checkpoint's fused tensor (qkv_proj, c_attn) is several.
enum class Module : uint8_t {
  kQuery,  // With a query latent, it reads that: q_b_proj.
  kKey,
  kValue,
  kOutput,
  kGate,
  kUp,
  kDown,
  kHead,
  kQueryLatent,  // q_a_proj
  kKvLatent,     // kv_a_proj_with_mqa: the latent, then the rotary part of the key.
  kKvUp,         // kv_b_proj: head by head, the key's plain part and then the value.
  kRouter,
  kSharedGate,
  kSharedUp,
  kSharedDown,
  kExpertGate,  // A layer has one of these three for each expert.
  kExpertUp,
  kExpertDown,
};
inline constexpr int kModuleCount = 18;
inline constexpr int kModulesPerExpert = 3;

constexpr bool is_expert(Module module) { return module >= Module::kExpertGate; }

// One GEMM: modules that read the same input, with their outputs side by side. kHead's layer index is 0.
enum class Linear : uint8_t {
  kQkv,
  kOutput,
  kGateUp,
  kDown,
  kHead,
  kLatents,  // kQueryLatent, if the model has it, and kKvLatent.
  kQuery,
  kKvUp,  // Never run alone: latent attention absorbs it.
  kRouter,
  kSharedGateUp,
  kSharedDown,
  kExpertGateUp,  // These two are grouped GEMMs, of all a layer's experts.
  kExpertDown,
};
inline constexpr int kLinearCount = 13;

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

// Multi-head latent attention. A position's KV is one vector for all heads: its normed latent, then the
// rotary part of its key. A query head is head_dim - rotary_dim plain elements, and then the rotary ones.
struct LatentAttention {
  int kv_rank = 0;     // 0 for ordinary attention.
  int query_rank = 0;  // 0 if queries come straight from the hidden state.
  int value_dim = 0;
  bool interleaved = false;  // Element 2i rotates with element 2i + 1, instead of as Rope says.

  bool used() const { return kv_rank > 0; }
};

inline constexpr float kLatentNormEpsilon = 1e-6F;  // Whatever the config's is.

enum class Scoring : uint8_t {
  kSoftmax,  // A group is as good as its best expert.
  kSigmoid,  // Experts are chosen by score + the router's choice bias, and a group by its best two.
};

// A row goes to the `active` best experts within its `active_groups` best groups. Their outputs are weighted
// by their scores, and the shared expert's is added.
struct Experts {
  int count = 0;  // 0 for a dense model.
  int active = 0;
  int intermediate = 0;
  int shared_intermediate = 0;  // 0 without a shared expert.
  Scoring scoring = Scoring::kSoftmax;
  int groups = 1;  // Runs of count / groups experts.
  int active_groups = 1;
  bool normalize = false;    // The weights are divided by their sum,
  float scale = 1;           // and then multiplied by this.
  std::vector<bool> layers;  // [layers]: which have experts in place of the MLP. Empty for a dense model.

  bool in_layer(int layer) const { return count > 0 && layers[layer]; }
};

class QuantizationScheme;

struct Quantization {
  std::string description;  // Such as "GPTQ with 4 bits in groups of 128". Empty for float weights.
  bool at_load = false;     // The checkpoint's are floats, and --quantization rounds them.
  // [layers], or empty. The config's word on each module; for experts, on the first.
  std::vector<std::array<WeightFormat, kModuleCount>> formats;
  std::shared_ptr<const QuantizationScheme> scheme;  // What a Checkpoint needs to read the tensors.

  WeightFormat format_of(int layer, Module module) const {
    return formats.empty() ? WeightFormat{} : formats[layer][static_cast<size_t>(module)];
  }
};

struct ModelSpec {
  std::string family;  // config.json's model_type.
  int layers = 0;
  int hidden = 0;
  int intermediate = 0;
  int heads = 0;
  int kv_heads = 0;  // 1 with latent attention.
  int head_dim = 0;  // Of a query or a key.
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
  LatentAttention latent;
  Experts experts;
  Quantization quantization;

  int value_dim() const { return latent.used() ? latent.value_dim : head_dim; }
  // What one position of one layer takes in a page.
  int kv_elements() const {
    return latent.used() ? latent.kv_rank + rope.rotary_dim : 2 * kv_heads * head_dim;
  }
};

struct ModuleShape {
  int in = 0;
  int out = 0;
};

ModuleShape shape_of(const ModelSpec& spec, Module module);
std::span<const Module> modules_of(const ModelSpec& spec, Linear linear);  // In output order.
std::vector<Linear> linears_of(const ModelSpec& spec, int layer);          // Without the head.
std::vector<Linear> linears_of(const ModelSpec& spec);  // Those of any layer, and the head last.
int copies_of(const ModelSpec& spec, Module module);    // In a layer that has it: 1, or the experts.
uint64_t parameter_count(const ModelSpec& spec);        // A tied head counts once.

// Reads config.json. Throws InputError, naming the architecture or setting that cannot be computed.
ModelSpec read_spec(const std::filesystem::path& folder);

// Equal for two copies of one model, whatever their paths. It needs no weights, which a gateway lacks.
std::string fingerprint_of(const ModelSpec& spec);

// The model's context length, or --max-model-len. Throws InputError if that asks for more than the model has.
int context_length(const ModelSpec& spec, std::optional<int> requested);

}  // namespace lorafleet::model
