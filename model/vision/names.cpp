// What checkpoints and adapters call the parts of a tower.
#include <fmt/format.h>

#include "model/vision/spec.h"

namespace lorafleet::model {
namespace {

std::string root_of(const VisionSpec& vision) {
  return vision.framing == Framing::kTiles ? "vision_model." : "vision_tower.";
}

}  // namespace

TowerNames tower_names(const VisionSpec& vision) {
  if (vision.framing == Framing::kWhole) {
    return {.positions = "visual.pos_embed",
            .layers = "visual.blocks",
            .attention_norm = "norm1",
            .mlp_norm = "norm2",
            .final_norm = "visual.merger.norm",
            .taps = "visual.deepstack_merger_list"};
  }
  const std::string root = root_of(vision);
  return {.positions = root + "embeddings.position_embedding",
          .layers = root + "encoder.layers",
          .attention_norm = "layer_norm1",
          .mlp_norm = "layer_norm2",
          .final_norm = root + "post_layernorm",
          .mean_norm = "multi_modal_projector.mm_soft_emb_norm",
          .mean_projection = "multi_modal_projector.mm_input_projection_weight"};
}

std::string tower_path(std::string_view stored) {
  constexpr std::string_view kBody = "model.";
  constexpr std::string_view kNested = "vision_tower.vision_model.";
  if (stored.starts_with(kBody)) stored.remove_prefix(kBody.size());
  return stored.starts_with(kNested) ? fmt::format("vision_tower.{}", stored.substr(kNested.size()))
                                     : std::string(stored);
}

std::vector<StoredLinear> tower_linears(const VisionSpec& vision) {
  using enum Module;
  const TowerNames names = tower_names(vision);
  const bool is_qwen = vision.framing == Framing::kWhole;
  std::vector<StoredLinear> linears;
  const auto add = [&](std::string path, int layer, std::initializer_list<Module> modules) {
    StoredLinear& linear = linears.emplace_back(
        StoredLinear{std::move(path), layer, shape_of(vision.tower, *modules.begin()).in});
    for (const Module module : modules) {
      linear.parts.push_back({module, {linear.out, shape_of(vision.tower, module).out}});
      linear.out += linear.parts.back().out.size;
    }
  };
  add(is_qwen ? "visual.patch_embed.proj" : root_of(vision) + "embeddings.patch_embedding", 0, {kPatches});
  linears.back().in = int64_t{images::kChannels} * vision.frames * vision.patch * vision.patch;
  for (int layer = 0; layer < vision.depth; ++layer) {
    const std::string own = fmt::format("{}.{}.", names.layers, layer);
    if (is_qwen) {
      add(own + "attn.qkv", layer, {kQuery, kKey, kValue});
    } else {
      add(own + "self_attn.q_proj", layer, {kQuery});
      add(own + "self_attn.k_proj", layer, {kKey});
      add(own + "self_attn.v_proj", layer, {kValue});
    }
    add(own + (is_qwen ? "attn.proj" : "self_attn.out_proj"), layer, {kOutput});
    add(own + (is_qwen ? "mlp.linear_fc1" : "mlp.fc1"), layer, {kUp});
    add(own + (is_qwen ? "mlp.linear_fc2" : "mlp.fc2"), layer, {kDown});
  }
  if (vision.framing == Framing::kTiles) add("connector.modality_projection.proj", vision.depth, {kMergeOut});
  for (size_t index = 0; is_qwen && index <= vision.taps.size(); ++index) {
    const bool is_last = index == vision.taps.size();
    const std::string own = is_last ? "visual.merger" : fmt::format("{}.{}", names.taps, index);
    add(own + ".linear_fc1", is_last ? vision.depth : vision.taps[index], {kMergeIn});
    add(own + ".linear_fc2", linears.back().layer, {kMergeOut});
  }
  return linears;
}

}  // namespace lorafleet::model
