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

#include "base/tensor.h"
#include "model/projections.h"

namespace lorafleet::model {

enum class NormKind : uint8_t { kRms, kLayer };
// kFinal's layer is 0. kQuery and kKey are the norms of heads, or with latent attention those of the latents.
enum class NormSite : uint8_t { kAttention, kMlp, kFinal, kQuery, kKey };
inline constexpr int kNormSiteCount = 5;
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
  bool normalize = false;  // The weights are divided by their sum,
  float scale = 1;         // and then multiplied by this.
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

// How a layer lets positions exchange information, and what it then does to each position alone.
enum class Mixer : uint8_t { kAttention, kLatentAttention };
enum class FeedForward : uint8_t { kMlp, kExperts };

// The sizes of its parts are the model's.
struct LayerSpec {
  Mixer mixer = Mixer::kAttention;
  FeedForward feed_forward = FeedForward::kMlp;
  int window = 0;                 // A row sees this many positions, itself included; 0 for all.
  float attention_scale = 1;      // Multiplies query · key.
  float residual_multiplier = 1;  // Multiplies what each of the two parts adds to the residual.

  bool has_experts() const { return feed_forward == FeedForward::kExperts; }
};

struct ModelSpec {
  std::string family;  // config.json's model_type.
  std::vector<LayerSpec> layers;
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
  float embedding_multiplier = 1;
  float logit_multiplier = 1;
  DType stored_dtype = DType::kFloat32;  // As config.json states it.
  LatentAttention latent;
  Experts experts;
  Quantization quantization;

  int layer_count() const { return static_cast<int>(layers.size()); }
  bool has_mlp() const;  // In any layer.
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

struct NormSpec {
  int size = 0;  // 0 if the model has no such norm.
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
};

NormSpec norm_spec(const ModelSpec& spec, NormSite site);
ModuleShape shape_of(const ModelSpec& spec, Module module);
std::span<const Module> modules_of(const ModelSpec& spec, Linear linear);  // In output order.
std::vector<Linear> linears_of(const ModelSpec& spec, int layer);          // Without the head.
std::vector<Linear> linears_of(const ModelSpec& spec);  // Those of any layer, and the head last.
std::vector<Module> modules_in(const ModelSpec& spec,
                               Product product);      // Of all the linear layers that it runs.
int copies_of(const ModelSpec& spec, Module module);  // In a layer that has it: 1, or the experts.
uint64_t parameter_count(const ModelSpec& spec);      // A tied head counts once.

// Reads config.json. Throws InputError, naming the architecture or setting that cannot be computed.
// `overrides` is a JSON object whose members replace those of config.json, or is empty.
ModelSpec read_spec(const std::filesystem::path& folder, std::string_view overrides = {});

// Equal for two copies of one model, whatever their paths. It needs no weights, which a gateway lacks.
std::string fingerprint_of(const ModelSpec& spec);

// The model's context length, or --max-model-len. Throws InputError if that asks for more than the model has.
int context_length(const ModelSpec& spec, std::optional<int> requested);

}  // namespace lorafleet::model
