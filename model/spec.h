// What a model is, as data: the one decoder reads this and nothing else about a family.
#pragma once

#include <algorithm>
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
#include "model/task.h"

namespace lorafleet::model {

enum class NormKind : uint8_t { kRms, kLayer };
// kFinal and kLayerInputs count as layer 0's. kQuery and kKey are the norms of heads, or with latent
// attention those of the latents.
enum class NormSite : uint8_t {
  kAttention,  // Before it, as is the next.
  kMlp,
  kFinal,
  kQuery,
  kKey,
  kWideQuery,
  kWideKey,
  kDelta,  // Of each head of a delta net's output.
  kAfterAttention,
  kAfterMlp,
  kBeforeExperts,  // These three are for FeedForward::kMlpAndExperts.
  kAfterExperts,
  kAfterDenseMlp,
  kLayerInputs,
  kAfterLayerInput,
};
inline constexpr int kNormSiteCount = 15;

enum class Activation : uint8_t {
  kSilu,
  kGelu,
  kGeluTanh,
  kRelu,
  kSigmoid,
  // Only for experts: (up + 1) × gate × sigmoid(kClampedSlope × gate), where the gate is at most kClampLimit
  // and up lies within ±kClampLimit.
  kClamped,
};
inline constexpr float kClampLimit = 7;
inline constexpr float kClampedSlope = 1.702F;

// A layer's stored tensors that belong to neither a projection nor a norm.
enum class LayerTensor : uint8_t {
  kChoiceBias,    // [experts], with Scoring::kSigmoid.
  kConvolution,   // [a delta net's queries, keys and values, 1, taps]
  kDecayBias,     // [value heads]
  kDecayRates,    // [value heads]: their logarithms.
  kDownBiases,    // [experts, hidden]
  kExpertScales,  // [experts]: each multiplies its expert's weight.
  kGateUpBiases,  // [experts, 2 × intermediate], with the gate's and up's alternating.
  kLayerScale,    // [1]: it multiplies the residual at the layer's end.
  kRouterScale,   // [hidden]: the weights of the router's norm.
  kSinks,         // [heads]: a score that joins each softmax, and has no value.
};

// Rotates element i with element i + rotary_dim / 2 of each query and key head, by position × frequency.
struct Rope {
  int rotary_dim = 0;              // 0 for learned positions. The rest of a head passes through.
  std::vector<float> frequencies;  // [rotary_dim / 2], scaling applied.
  std::vector<float>
      long_frequencies;      // LongRoPE only: for every position of a sequence over `long_above` tokens.
  int long_above = 0;        // 0 without LongRoPE.
  float factor = 1;          // Multiplies cosines and sines.
  bool interleaved = false;  // Element 2i rotates with element 2i + 1 instead.
  // Queries are multiplied by 1 + query_growth × ln(1 + floor(position / growth_period)).
  float query_growth = 0;
  int growth_period = 1;
  // For each frequency, which of a row's coordinates it turns by. Empty if rows have only their positions.
  std::vector<uint8_t> axes;
};

enum class Rotation : uint8_t {
  kFirst,
  kSecond,
  kNone
};  // By ModelSpec::rope, by second_rope, or not at all.

struct HeadShape {
  int kv_heads = 0;
  int head_dim = 0;
  bool operator==(const HeadShape&) const = default;
};

// A gated delta net, which keeps a state of fixed size in place of keys and values. Queries, keys and values
// pass a causal convolution and SiLU, and the first two are scaled to the lengths 1 / √key_dim and 1. Then,
// for the matrix S [key_dim, value_dim] of each value head:
//   S ×= exp(-rate × softplus(decay + bias));  S += key ⊗ sigmoid(write) × (value - Sᵀ key);  out = Sᵀ query.
struct DeltaNet {
  int key_heads = 0;  // 0 if the model has none.
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;        // Of the convolution.
  bool fused = false;  // It has Linear::kDeltaFused in place of three others.

  constexpr bool used() const { return key_heads > 0; }
  constexpr int group() const { return value_heads / key_heads; }  // The value heads of a key head.
  // What is convolved for one key head: its query, its key and its values.
  constexpr int channels() const { return 2 * key_dim + group() * value_dim; }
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
  bool normalize = false;        // The weights are divided by their sum,
  float scale = 1;               // and then multiplied by this.
  bool weighted_shared = false;  // There is a Module::kSharedWeight.
  bool biased = false;           // There are LayerTensor::kGateUpBiases and kDownBiases.
  Range own;                     // In a rank's spec under expert parallelism, the ones that it holds.

  Range held() const { return own.size > 0 ? own : Range{0, count}; }
};

class QuantizationScheme;

struct Quantization {
  std::string description;  // Such as "GPTQ with 4 bits in groups of 128". Empty for float weights.
  bool at_load = false;     // The checkpoint's are floats, and --quantization rounds them.
  // [layers], or empty. The config's word on each module; for experts, on the first.
  std::vector<std::array<WeightFormat, kModuleCount>> formats;
  WeightFormat embedding;                            // Only GGUF quantizes it.
  bool changes_inputs = false;                       // Layers may shift, smooth or rotate their inputs.
  std::shared_ptr<const QuantizationScheme> scheme;  // What a Checkpoint needs to read the tensors.

  WeightFormat format_of(int layer, Module module) const {
    return formats.empty() ? WeightFormat{} : formats[layer][static_cast<size_t>(module)];
  }
};

// How a layer lets positions exchange information, and what it then does to each position alone.
enum class Mixer : uint8_t { kAttention, kLatentAttention, kDeltaNet };
// With both, each part and the router have norms of their own, and the two results are added.
enum class FeedForward : uint8_t { kMlp, kExperts, kMlpAndExperts };

// The sizes of its parts are the model's.
struct LayerSpec {
  Mixer mixer = Mixer::kAttention;
  FeedForward feed_forward = FeedForward::kMlp;
  int window = 0;                 // A row sees this many positions, itself included; 0 for all.
  float attention_scale = 1;      // Multiplies query · key.
  float residual_multiplier = 1;  // Multiplies what each of the two parts adds to the residual.
  Rotation rotation = Rotation::kFirst;
  bool wide_heads = false;       // They have AttentionTraits::wide_heads' shape.
  bool wide_mlp = false;         // It has twice the features.
  std::optional<int> kv_source;  // The earlier layer whose keys and values it reads, having none of its own.

  bool has_experts() const { return feed_forward != FeedForward::kMlp; }
  bool has_mlp() const { return feed_forward != FeedForward::kExperts; }
  bool stores_kv() const { return mixer != Mixer::kDeltaNet && !kv_source; }

  // Its linear layers, where it has such parts.
  Linear qkv() const {
    if (kv_source) return wide_heads ? Linear::kWideLoneQuery : Linear::kLoneQuery;
    return wide_heads ? Linear::kWideQkv : Linear::kQkv;
  }
  Linear output() const {
    if (mixer == Mixer::kDeltaNet) return Linear::kDeltaOutput;
    return wide_heads ? Linear::kWideOutput : Linear::kOutput;
  }
  Linear gate_up() const { return wide_mlp ? Linear::kWideGateUp : Linear::kGateUp; }
  Linear down() const { return wide_mlp ? Linear::kWideDown : Linear::kDown; }
};

// What sets a model's attention apart from Llama's.
struct AttentionTraits {
  HeadShape wide_heads;               // For the layers that ask for them; otherwise zeros.
  bool wide_keys_are_values = false;  // Before their norm and rotation. There is no Module::kWideValue.
  bool norms_span_heads = false;      // One norm takes all of a row's queries, and one all its keys.
  bool norms_values = false;          // Each head, with no weights.
  // Each head's query is followed by as many gates, whose sigmoids multiply its output.
  bool gated = false;
  bool has_sinks = false;
  float cap = 0;  // Unless it is 0, a score s becomes cap × tanh(s / cap).
};

// What a tower for images has besides its layers, by their widths.
struct TowerEnds {
  int patch = 0;           // One patch's pixels, padded. 0 for a decoder.
  int merged = 0;          // The patches of one token, put together.
  int features = 0;        // The decoder's hidden size.
  bool has_inner = false;  // The connector has Linear::kMergeIn before kMergeOut.
};

struct VisionSpec;

struct ModelSpec {
  std::string family;  // config.json's model_type, or that of its text_config.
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
  AttentionTraits attention;
  Rope second_rope;
  DeltaNet delta;
  bool norms_before = true;    // Of each part of a layer.
  bool norms_after = false;    // Before its result is added to the residual.
  bool norms_add_one = false;  // To their stored weights; but not NormSite::kDelta.
  bool scaled_layers = false;  // There is a LayerTensor::kLayerScale.
  // If not 0, each layer gets an input of this size, from a table of its own and from the token embedding. It
  // ends with a third part, in which that input is gated by the residual.
  int layer_input = 0;
  float logit_cap = 0;      // As AttentionTraits::cap.
  bool multimodal = false;  // The checkpoint also has towers for images or sound.
  std::string text_module;  // Then its layers are in model.TEXT_MODULE, in transformers.

  std::shared_ptr<const VisionSpec> vision;  // Null if it takes no images,
  std::string why_no_images;                 // and then this says why.
  TowerEnds ends;
  TaskSpec task;
  bool has_head = true;           // Without one it generates nothing.
  std::string why_no_embeddings;  // If its pooling files cannot be followed.

  int layer_count() const { return static_cast<int>(layers.size()); }
  bool has_mlp() const;  // In any layer.
  int value_dim() const { return latent.used() ? latent.value_dim : head_dim; }
  HeadShape heads_of(const LayerSpec& layer) const {
    return layer.wide_heads ? attention.wide_heads : HeadShape{kv_heads, head_dim};
  }
  int widest_head() const { return std::max(head_dim, attention.wide_heads.head_dim); }
  const Rope& rope_of(Rotation rotation) const { return rotation == Rotation::kSecond ? second_rope : rope; }
  // What one position of one layer takes in a page.
  int kv_elements(HeadShape shape) const {
    return latent.used() ? latent.kv_rank + rope.rotary_dim : 2 * shape.kv_heads * shape.head_dim;
  }
  int kv_elements() const { return kv_elements({kv_heads, head_dim}); }
};

struct ModuleShape {
  int in = 0;
  int out = 0;
};

struct NormSpec {
  int size = 0;  // 0 if the model has no such norm.
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  float offset = 0;  // Is added to each stored weight.
};

NormSpec norm_spec(const ModelSpec& spec, NormSite site);
std::vector<NormSite> norms_of(const ModelSpec& spec, int layer);  // Without the final one.
std::vector<LayerTensor> tensors_of(const ModelSpec& spec, int layer);
std::vector<int64_t> shape_of(const ModelSpec& spec, LayerTensor tensor);
ModuleShape shape_of(const ModelSpec& spec, Module module);
std::span<const Module> modules_of(const ModelSpec& spec, Linear linear);  // In output order.
std::vector<Linear> linears_of(const ModelSpec& spec, int layer);          // Without the head.
std::vector<Linear> linears_of(const ModelSpec& spec);  // Those of any layer, and the head last.
std::vector<Module> modules_in(const ModelSpec& spec,
                               Product product);      // Of all the linear layers that it runs.
int copies_of(const ModelSpec& spec, Module module);  // In a layer that has it: 1, or the experts held.
uint64_t parameter_count(const ModelSpec& spec);      // A tied head counts once.

// Reads config.json. Throws InputError, naming the architecture or setting that cannot be computed.
// `overrides` is a JSON object whose members replace those of config.json, or is empty.
ModelSpec read_spec(const std::filesystem::path& folder, std::string_view overrides = {});

// Equal for two copies of one model, whatever their paths. It needs no weights, which a gateway lacks.
std::string fingerprint_of(const ModelSpec& spec);

// The model's context length, or --max-model-len. Throws InputError if that asks for more than the model has.
int context_length(const ModelSpec& spec, std::optional<int> requested);

}  // namespace lorafleet::model
