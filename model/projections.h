// The projections that a model may have, and the products that compute them, as two tables.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

namespace lorafleet::model {

// A projection that an adapter may change. A checkpoint's fused tensor (qkv_proj, c_attn) is several.
// A module has one shape in a model, so layers with wider heads or a wider MLP have modules of their own.
enum class Module : uint8_t {
  kDeltaDecay,
  kDeltaFused,       // For each key head: its query, its key, its values and their gates.
  kDeltaFusedRates,  // For each key head: its value heads' write rates, and then their decays.
  kDeltaGate,
  kDeltaKey,
  kDeltaOutput,
  kDeltaQuery,
  kDeltaValue,
  kDeltaWrite,
  kDown,
  kExpertDown,
  kExpertGate,
  kExpertUp,
  kGate,
  kHead,
  kKey,
  kKvLatent,  // Its outputs are the latent, and then the rotary part of the key.
  kKvUp,      // Its outputs are, head by head, the key's plain part and then the value.
  kLayerInputGate,
  kLayerInputOutput,
  kLayerInputs,  // From the token embedding to every layer's own input.
  kMergeIn,      // These two are a tower's connector.
  kMergeOut,
  kOutput,
  kPatches,  // A tower's first.
  kQuery,    // With a query latent it reads that, and is called q_b_proj.
  kQueryLatent,
  kRouter,
  kSharedDown,
  kSharedGate,
  kSharedUp,
  kSharedWeight,  // The sigmoid of its one output multiplies the shared expert's.
  kUp,
  kValue,
  kWideDown,
  kWideGate,
  kWideKey,
  kWideOutput,
  kWideQuery,
  kWideUp,
  kWideValue,
};

// The size of a projection's input or output. shape_of gives its value for a model.
enum class Width : uint8_t {
  kAllLayerInputs,
  kAttended,
  kDeltaFused,
  kDeltaFusedRates,
  kDeltaHeads,
  kDeltaKeys,
  kDeltaValues,
  kExpert,
  kExpertCount,
  kFeatures,
  kHidden,
  kKeys,
  kKvLatent,
  kKvLatentAndRotaryKey,
  kLayerInput,
  kMerged,
  kMlp,
  kOne,
  kPatch,
  kPlainKeysAndValues,
  kQueries,
  kQueryInput,
  kQueryLatent,
  kSharedExpert,
  kVocabulary,
  kWideKeys,
  kWideMlp,
  kWideQueries,
};

// What each rank holds of a projection.
enum class Sharding : uint8_t {
  kInputs,   // Some of its inputs. The ranks add up their results.
  kKvHeads,  // The outputs of some KV heads. With more ranks than heads, several hold the same.
  kOutputs,
  kWhole,
};

struct Projection {
  Module module;
  std::string_view name;  // The usual one, within a layer or an expert. A family may have another.
  Width in;
  Width out;
  Sharding sharding;
  bool per_expert = false;
};

// The modules of one linear layer are neighbours here, and the experts' come last. Adapters' tables follow
// this order.
inline constexpr auto kProjections = std::to_array<Projection>({
    {Module::kQuery, "self_attn.q_proj", Width::kQueryInput, Width::kQueries, Sharding::kOutputs},
    {Module::kKey, "self_attn.k_proj", Width::kHidden, Width::kKeys, Sharding::kKvHeads},
    {Module::kValue, "self_attn.v_proj", Width::kHidden, Width::kKeys, Sharding::kKvHeads},
    {Module::kOutput, "self_attn.o_proj", Width::kAttended, Width::kHidden, Sharding::kInputs},
    {Module::kGate, "mlp.gate_proj", Width::kHidden, Width::kMlp, Sharding::kOutputs},
    {Module::kUp, "mlp.up_proj", Width::kHidden, Width::kMlp, Sharding::kOutputs},
    {Module::kDown, "mlp.down_proj", Width::kMlp, Width::kHidden, Sharding::kInputs},
    {Module::kHead, "lm_head", Width::kHidden, Width::kVocabulary, Sharding::kOutputs},
    {Module::kQueryLatent, "self_attn.q_a_proj", Width::kHidden, Width::kQueryLatent, Sharding::kWhole},
    {Module::kKvLatent, "self_attn.kv_a_proj_with_mqa", Width::kHidden, Width::kKvLatentAndRotaryKey,
     Sharding::kWhole},
    {Module::kKvUp, "self_attn.kv_b_proj", Width::kKvLatent, Width::kPlainKeysAndValues, Sharding::kOutputs},
    {Module::kRouter, "mlp.gate", Width::kHidden, Width::kExpertCount, Sharding::kWhole},
    {Module::kSharedGate, "mlp.shared_experts.gate_proj", Width::kHidden, Width::kSharedExpert,
     Sharding::kOutputs},
    {Module::kSharedUp, "mlp.shared_experts.up_proj", Width::kHidden, Width::kSharedExpert,
     Sharding::kOutputs},
    {Module::kSharedDown, "mlp.shared_experts.down_proj", Width::kSharedExpert, Width::kHidden,
     Sharding::kInputs},
    {Module::kSharedWeight, "mlp.shared_expert_gate", Width::kHidden, Width::kOne, Sharding::kWhole},
    {Module::kWideQuery, "self_attn.q_proj", Width::kHidden, Width::kWideQueries, Sharding::kOutputs},
    {Module::kWideKey, "self_attn.k_proj", Width::kHidden, Width::kWideKeys, Sharding::kKvHeads},
    {Module::kWideValue, "self_attn.v_proj", Width::kHidden, Width::kWideKeys, Sharding::kKvHeads},
    {Module::kWideOutput, "self_attn.o_proj", Width::kWideQueries, Width::kHidden, Sharding::kInputs},
    {Module::kWideGate, "mlp.gate_proj", Width::kHidden, Width::kWideMlp, Sharding::kOutputs},
    {Module::kWideUp, "mlp.up_proj", Width::kHidden, Width::kWideMlp, Sharding::kOutputs},
    {Module::kWideDown, "mlp.down_proj", Width::kWideMlp, Width::kHidden, Sharding::kInputs},
    {Module::kDeltaQuery, "linear_attn.in_proj_q", Width::kHidden, Width::kDeltaKeys, Sharding::kOutputs},
    {Module::kDeltaKey, "linear_attn.in_proj_k", Width::kHidden, Width::kDeltaKeys, Sharding::kOutputs},
    {Module::kDeltaValue, "linear_attn.in_proj_v", Width::kHidden, Width::kDeltaValues, Sharding::kOutputs},
    {Module::kDeltaGate, "linear_attn.in_proj_z", Width::kHidden, Width::kDeltaValues, Sharding::kOutputs},
    {Module::kDeltaWrite, "linear_attn.in_proj_b", Width::kHidden, Width::kDeltaHeads, Sharding::kOutputs},
    {Module::kDeltaDecay, "linear_attn.in_proj_a", Width::kHidden, Width::kDeltaHeads, Sharding::kOutputs},
    {Module::kDeltaFused, "linear_attn.in_proj_qkvz", Width::kHidden, Width::kDeltaFused, Sharding::kOutputs},
    {Module::kDeltaFusedRates, "linear_attn.in_proj_ba", Width::kHidden, Width::kDeltaFusedRates,
     Sharding::kOutputs},
    {Module::kDeltaOutput, "linear_attn.out_proj", Width::kDeltaValues, Width::kHidden, Sharding::kInputs},
    {Module::kLayerInputs, "per_layer_model_projection", Width::kHidden, Width::kAllLayerInputs,
     Sharding::kWhole},
    {Module::kLayerInputGate, "per_layer_input_gate", Width::kHidden, Width::kLayerInput, Sharding::kWhole},
    {Module::kLayerInputOutput, "per_layer_projection", Width::kLayerInput, Width::kHidden, Sharding::kWhole},
    {Module::kPatches, "patch_embedding", Width::kPatch, Width::kHidden, Sharding::kWhole},
    {Module::kMergeIn, "linear_fc1", Width::kMerged, Width::kMerged, Sharding::kWhole},
    {Module::kMergeOut, "linear_fc2", Width::kMerged, Width::kFeatures, Sharding::kWhole},
    {Module::kExpertGate, "gate_proj", Width::kHidden, Width::kExpert, Sharding::kOutputs, true},
    {Module::kExpertUp, "up_proj", Width::kHidden, Width::kExpert, Sharding::kOutputs, true},
    {Module::kExpertDown, "down_proj", Width::kExpert, Width::kHidden, Sharding::kInputs, true},
});
inline constexpr int kModuleCount = kProjections.size();

inline constexpr auto kProjectionPlaces = [] {
  std::array<int, kModuleCount> places = {};
  for (int place = 0; place < kModuleCount; ++place)
    places[static_cast<size_t>(kProjections[place].module)] = place;
  return places;
}();

// In kProjections.
constexpr int place_of(Module module) { return kProjectionPlaces[static_cast<size_t>(module)]; }
// Sorted lists, sets and maps of modules follow the table.
constexpr auto operator<=>(Module a, Module b) { return place_of(a) <=> place_of(b); }
constexpr bool operator<(Module a, Module b) { return place_of(a) < place_of(b); }
constexpr const Projection& projection_of(Module module) { return kProjections[place_of(module)]; }
constexpr bool is_expert(Module module) { return projection_of(module).per_expert; }
constexpr bool is_row_parallel(Module module) { return projection_of(module).sharding == Sharding::kInputs; }

inline constexpr int kModulesPerExpert = [] {
  int count = 0;
  for (const Projection& projection : kProjections) count += projection.per_expert ? 1 : 0;
  return count;
}();
inline constexpr int kModulesOutsideExperts = kModuleCount - kModulesPerExpert;

// One product: modules that read the same input, with their outputs side by side. Only its last module's
// outputs may be no multiple of 8. The head and kLayerInputs count as layer 0's.
enum class Linear : uint8_t {
  kDeltaDecay,
  kDeltaFused,
  kDeltaGateWrite,
  kDeltaOutput,
  kDeltaQkv,
  kDown,
  kExpertDown,
  kExpertGateUp,
  kGateUp,
  kHead,
  kKvUp,
  kLatents,
  kLayerInputGate,
  kLayerInputOutput,
  kLayerInputs,
  kLoneQuery,  // Of a layer that reads another's keys and values.
  kMergeIn,
  kMergeOut,
  kOutput,
  kPatches,
  kQkv,
  kQuery,
  kRouter,
  kSharedDown,
  kSharedGateUp,
  kSharedWeight,
  kWideDown,
  kWideGateUp,
  kWideLoneQuery,
  kWideOutput,
  kWideQkv,
};

// Which of a back end's operations multiplies by a linear layer's matrix.
enum class Product : uint8_t { kExperts, kLatentAttention, kLinear };

// All that a back end knows of a linear layer.
struct LinearTraits {
  Linear linear;
  Module first;
  int modules = 1;  // A model may lack one: see modules_of.
  Product product = Product::kLinear;
  bool gated = false;           // The first module's outputs are activated, and multiply the second's.
  bool float32_output = false;  // An exponential follows, which would magnify the rounding to 16 bits.
  bool on_logit_rows = false;   // It runs on the rows that go through the head, and not on all.
};

inline constexpr auto kLinears = std::to_array<LinearTraits>({
    {.linear = Linear::kQkv, .first = Module::kQuery, .modules = 3, .float32_output = true},
    {.linear = Linear::kOutput, .first = Module::kOutput},
    {.linear = Linear::kGateUp, .first = Module::kGate, .modules = 2, .gated = true},
    {.linear = Linear::kDown, .first = Module::kDown},
    {.linear = Linear::kHead, .first = Module::kHead, .float32_output = true, .on_logit_rows = true},
    {.linear = Linear::kLatents, .first = Module::kQueryLatent, .modules = 2, .float32_output = true},
    {.linear = Linear::kQuery, .first = Module::kQuery},
    {.linear = Linear::kKvUp, .first = Module::kKvUp, .product = Product::kLatentAttention},
    {.linear = Linear::kRouter, .first = Module::kRouter, .float32_output = true},
    {.linear = Linear::kSharedGateUp, .first = Module::kSharedGate, .modules = 2, .gated = true},
    {.linear = Linear::kSharedDown, .first = Module::kSharedDown},
    {.linear = Linear::kSharedWeight, .first = Module::kSharedWeight},
    {.linear = Linear::kLoneQuery, .first = Module::kQuery, .float32_output = true},
    {.linear = Linear::kWideQkv, .first = Module::kWideQuery, .modules = 3, .float32_output = true},
    {.linear = Linear::kWideLoneQuery, .first = Module::kWideQuery, .float32_output = true},
    {.linear = Linear::kWideOutput, .first = Module::kWideOutput},
    {.linear = Linear::kWideGateUp, .first = Module::kWideGate, .modules = 2, .gated = true},
    {.linear = Linear::kWideDown, .first = Module::kWideDown},
    {.linear = Linear::kDeltaQkv, .first = Module::kDeltaQuery, .modules = 3},
    {.linear = Linear::kDeltaGateWrite, .first = Module::kDeltaGate, .modules = 2},
    {.linear = Linear::kDeltaDecay, .first = Module::kDeltaDecay},
    {.linear = Linear::kDeltaFused, .first = Module::kDeltaFused, .modules = 2},
    {.linear = Linear::kDeltaOutput, .first = Module::kDeltaOutput},
    {.linear = Linear::kLayerInputs, .first = Module::kLayerInputs},
    {.linear = Linear::kLayerInputGate, .first = Module::kLayerInputGate},
    {.linear = Linear::kLayerInputOutput, .first = Module::kLayerInputOutput},
    {.linear = Linear::kPatches, .first = Module::kPatches},
    {.linear = Linear::kMergeIn, .first = Module::kMergeIn},
    {.linear = Linear::kMergeOut, .first = Module::kMergeOut},
    {.linear = Linear::kExpertGateUp,
     .first = Module::kExpertGate,
     .modules = 2,
     .product = Product::kExperts,
     .gated = true},
    {.linear = Linear::kExpertDown, .first = Module::kExpertDown, .product = Product::kExperts},
});
inline constexpr int kLinearCount = kLinears.size();

inline constexpr auto kLinearPlaces = [] {
  std::array<int, kLinearCount> places = {};
  for (int place = 0; place < kLinearCount; ++place)
    places[static_cast<size_t>(kLinears[place].linear)] = place;
  return places;
}();

constexpr const LinearTraits& traits_of(Linear linear) {
  return kLinears[kLinearPlaces[static_cast<size_t>(linear)]];
}

}  // namespace lorafleet::model
