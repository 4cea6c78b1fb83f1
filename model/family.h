// The model families, as data: what transformers assumes of each, and what it calls their weights.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint.h"
#include "model/spec.h"

namespace lorafleet::model {

// A stored linear layer within a decoder layer: `modules` consecutive Modules from `first`, side by side.
struct Projection {
  std::string_view name;
  Module first = Module::kQuery;
  int modules = 1;
};

// A decoder layer's parts lie under BODY.LAYERS.N, and all else but the head under BODY.
struct WeightNames {
  std::string_view body;
  std::string_view layers;
  std::string_view token_embedding;
  std::string_view position_embedding;
  std::string_view final_norm;
  std::string_view attention_norm;
  std::string_view mlp_norm;
  std::span<const Projection> projections;  // In the order of Module. An expert's lie under EXPERTS.N.
  std::string_view experts;
  // What checkpoints call the block of the router and the experts, if transformers calls it "mlp" instead.
  std::string_view renamed_block;
  bool transposed = false;  // Projections are stored [in, out].
};

// transformers holds a layer's experts in two tensors under EXPERTS, each [experts, out, in].
inline constexpr std::string_view kFusedGateUpName = "gate_up_proj";
inline constexpr std::string_view kFusedDownName = "down_proj";
inline constexpr std::string_view kChoiceBiasName = "mlp.gate.e_score_correction_bias";

inline constexpr std::string_view kHeadName = "lm_head";

// What a key that config.json lacks stands for. 0 means that the value follows from the others.
struct ConfigDefaults {
  int layers = 32;
  int hidden = 4096;
  int intermediate = 0;
  int heads = 32;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab = 32000;
  int max_positions = 0;
  int original_max_positions = 0;
  std::optional<int> sliding_window;
  double norm_epsilon = 1e-6;
  std::string_view activation = "silu";
  bool tied_head = false;
  double rope_theta = 10000;
};

// kRotary: RMS norms, rotary positions and a gated MLP. kLearned: layer norms, a table of positions and no
// gate.
enum class Block : uint8_t { kRotary, kLearned };

enum class Biases : uint8_t { kNone, kQkv, kAll, kAttentionFlag, kAttentionAndMlpFlags };

// The last two only if use_sliding_window is set. kUpperLayers: those from max_window_layers on.
enum class WindowRule : uint8_t { kNone, kAllLayers, kAllLayersIfSet, kUpperLayers };

// Whose keys describe the experts. DeepSeek's families have latent attention too.
enum class ExpertKeys : uint8_t { kNone, kMixtral, kQwen, kDeepseekV2, kDeepseekV3 };

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  std::string_view headless_architecture;
  const WeightNames* names = nullptr;
  ConfigDefaults defaults;
  Block block = Block::kRotary;
  Biases biases = Biases::kNone;
  WindowRule windows = WindowRule::kNone;
  ExpertKeys experts = ExpertKeys::kNone;
  bool reads_layer_types = false;  // That key then overrides `windows`.
  bool qk_norm = false;
  bool partial_rotary = false;
  bool yarn_means_longrope = false;                // So does "su".
  std::span<const std::string_view> lora_targets;  // PEFT's, for an adapter that names none.
};

// Throws InputError, listing the families, if there is none of that name.
const Family& family_named(std::string_view model_type);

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
std::vector<StoredLinear> stored_linears(const ModelSpec& spec, int experts = INT32_MAX);

// Within a layer, or within an expert.
std::string_view projection_name(const ModelSpec& spec, Module module);
std::string_view norm_name(const ModelSpec& spec, NormSite site);
int64_t norm_size(const ModelSpec& spec, NormSite site);  // 0 if the model has no such norm.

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

std::string body_path(const WeightNames& names, std::string_view name);
std::string layer_path(const WeightNames& names, int layer, std::string_view name);

}  // namespace lorafleet::model
