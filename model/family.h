// A model family: how its config.json becomes a ModelSpec, and what its checkpoints call the weights.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "model/spec.h"

namespace lorafleet::model {

// A linear layer that a family names otherwise than kProjections does. A fused one holds the `modules`
// projections from `first` on, side by side.
struct OwnName {
  std::string_view name;
  Module first = Module::kQuery;
  int modules = 1;
};

// The end of a tensor's name as checkpoints have it, and as it is known here.
struct Alias {
  std::string_view stored;
  std::string_view known;
};

enum class ExpertStorage : uint8_t {
  kApart,  // Each has projections of its own, though a checkpoint may also have them fused.
  kFused,
  kInterleaved,  // Fused as [experts, in, out], with the gate's and up's outputs alternating.
};

// A decoder layer's parts lie under BODY.LAYERS.N, and all else but the head under BODY. The defaults are
// Llama's names.
struct WeightNames {
  std::string_view body = "model";
  std::string_view layers = "layers";
  std::string_view token_embedding = "embed_tokens";
  std::string_view position_embedding;
  std::string_view final_norm = "norm";
  std::string_view attention_norm = "input_layernorm";
  std::string_view mlp_norm = "post_attention_layernorm";
  std::span<const OwnName> own_names;
  std::string_view experts;  // An expert's projections lie under EXPERTS.N.
  // What checkpoints call the block of the router and the experts, if transformers calls it "mlp" instead.
  std::string_view renamed_block;
  bool transposed = false;            // Projections are stored [in, out].
  bool guesses_second_token = false;  // Checkpoints have layers for that, which transformers skips.
  ExpertStorage expert_storage = ExpertStorage::kApart;
  std::span<const Alias> aliases;
};

// transformers holds a layer's experts in two tensors under EXPERTS, each [experts, out, in].
inline constexpr std::string_view kFusedGateUpName = "gate_up_proj";
inline constexpr std::string_view kFusedDownName = "down_proj";
inline constexpr std::string_view kLayerInputTableName = "embed_tokens_per_layer";

inline constexpr std::string_view kHeadName = projection_of(Module::kHead).name;

// A key of config.json that gives biases to some modules.
struct BiasSwitch {
  std::string_view key;
  std::array<Module, 8> listed;
  size_t count = 0;

  std::span<const Module> modules() const { return std::span(listed).first(count); }
};

inline constexpr BiasSwitch kAttentionBias = {
    "attention_bias", {Module::kQuery, Module::kKey, Module::kValue, Module::kOutput}, 4};
inline constexpr BiasSwitch kMlpBias = {"mlp_bias", {Module::kGate, Module::kUp, Module::kDown}, 3};
inline constexpr std::array kAttentionBiasOnly = {kAttentionBias};
inline constexpr std::array kAttentionAndMlpBias = {kAttentionBias, kMlpBias};

inline constexpr std::array<std::string_view, 2> kQueryAndValue = {"q_proj", "v_proj"};

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  std::string_view headless_architecture;
  // All but the fields that every family reads alike: the family's name, the stored type, the quantization
  // and the biases of `bias_switches`. Throws InputError for what cannot be computed.
  ModelSpec (*read)(const Json& config) = nullptr;
  WeightNames names;
  std::span<const BiasSwitch> bias_switches;
  std::span<const std::string_view> lora_targets;  // PEFT's, for an adapter that names none.
  bool reads_per_layer_config = false;
};

// Throws InputError, listing the families, if there is none of that name.
const Family& family_named(std::string_view model_type);

// A multimodal model, of which the decoder under config.json's text_config is served.
struct Wrapper {
  std::string_view model_type;
  std::string_view architecture;
  std::string_view text_type;                       // Unless text_config names its own.
  bool tied_head = false;                           // Unless the config says.
  std::string_view text_module = "language_model";  // What transformers calls the text half.
};

const Wrapper* wrapper_named(std::string_view model_type);  // Or null.

// A linear layer as transformers and PEFT see it.
struct StoredLinear {
  struct Part {
    Module module = Module::kQuery;
    Range out;
  };

  std::string path;  // Such as model.layers.0.self_attn.q_proj.
  int layer = 0;
  int64_t in = 0;
  int64_t out = 0;
  std::vector<Part> parts;
  int expert = 0;

  bool is_head() const { return parts.front().module == Module::kHead; }
};

// Layer by layer, and the head last. Each of the first `experts` has its own, as in checkpoints.
// With `apart`, a delta net's queries, keys and values are three, as Tinker trains them.
std::vector<StoredLinear> stored_linears(const ModelSpec& spec, int experts = INT32_MAX, bool apart = false);

// Within a layer, or within an expert.
std::string_view projection_name(const ModelSpec& spec, Module module);
std::string_view norm_name(const ModelSpec& spec, NormSite site);

// Turn a path as transformers has it in memory into the checkpoints', and back.
std::string stored_path(const WeightNames& names, std::string path);
std::string loaded_path(const WeightNames& names, std::string path);

struct StoredNorm {
  std::string path;
  int layer = 0;
  NormSite site = NormSite::kAttention;
  int64_t size = 0;
};

// Layer by layer, and the final norm last.
std::vector<StoredNorm> stored_norms(const ModelSpec& spec);

std::string tensor_path(const ModelSpec& spec, int layer, LayerTensor tensor);

// A path within a multimodal model, however that spells the decoder's prefix, as a text model has it. Any
// other path stays as it is.
std::string unwrapped_path(std::string_view path);
// The spellings of a text model's path in multimodal ones.
std::vector<std::string> wrapped_paths(std::string_view path);
// With the family's aliases replaced by the known names.
std::string known_path(const WeightNames& names, std::string path);

// Whether a tensor or a module belongs to a multimodal model's towers, or to what joins them to the decoder.
bool is_in_tower(std::string_view path);
// Whether it is the key or value part of a layer that reads another's. transformers ignores those.
bool is_unused_kv(const ModelSpec& spec, std::string_view path);

std::string body_path(const WeightNames& names, std::string_view name);
std::string layer_path(const WeightNames& names, int layer, std::string_view name);

}  // namespace lorafleet::model
