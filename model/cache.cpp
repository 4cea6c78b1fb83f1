// Takes the largest groups that leave little of their pages empty.
#include "model/cache.h"

#include <algorithm>
#include <map>

namespace lorafleet::model {
namespace {

// The last group of each kind may have unused places. They take at most this part of what the layers do.
constexpr int kLayersPerUnusedPlace = 16;

// What the layers of a group have in common.
struct LayerKind {
  int window = 0;
  int elements = 0;
  bool wide_heads = false;
  auto operator<=>(const LayerKind&) const = default;
};

LayerKind kind_of(const ModelSpec& spec, const LayerSpec& layer) {
  return {layer.window, spec.kv_elements(spec.heads_of(layer)), layer.wide_heads};
}

int layers_per_page(const std::map<LayerKind, int>& layers_by_kind, int64_t largest) {
  int64_t used = 0;
  for (const auto& [kind, layers] : layers_by_kind) used += int64_t{layers} * kind.elements;
  for (int64_t size = (used + largest - 1) / largest; size > 1; --size) {
    int64_t pages = 0;
    for (const auto& [kind, layers] : layers_by_kind) {
      const int64_t per_page = size * largest / kind.elements;
      pages += (layers + per_page - 1) / per_page;
    }
    if ((pages * size * largest - used) * kLayersPerUnusedPlace <= used) return static_cast<int>(size);
  }
  return 1;
}

}  // namespace

StateLayout state_layout(const DeltaNet& delta) {
  if (!delta.used()) return {};
  StateLayout layout{.block_floats = delta.key_dim * kStateCols,
                     .blocks_per_head = (delta.value_dim + kStateCols - 1) / kStateCols};
  layout.matrix_blocks = delta.value_heads * layout.blocks_per_head;
  const int history = delta.key_heads * (delta.taps - 1) * delta.channels();
  layout.blocks = layout.matrix_blocks + (history + layout.block_floats - 1) / layout.block_floats;
  return layout;
}

CacheLayout cache_layout(const ModelSpec& spec) {
  CacheLayout layout;
  std::map<LayerKind, int> layers_by_kind;
  for (const LayerSpec& layer : spec.layers) {
    if (!layer.stores_kv()) continue;
    ++layers_by_kind[kind_of(spec, layer)];
    layout.layer_elements = std::max(layout.layer_elements, kind_of(spec, layer).elements);
  }
  layout.layers_per_page = layers_per_page(layers_by_kind, layout.layer_elements);

  std::map<LayerKind, CachePlace> last_by_kind;
  for (const LayerSpec& layer : spec.layers) {
    if (!layer.stores_kv()) {
      layout.places.push_back(layer.kv_source ? layout.places.at(*layer.kv_source) : CachePlace{});
      continue;
    }
    const LayerKind kind = kind_of(spec, layer);
    const auto [last, is_first] = last_by_kind.try_emplace(kind);
    if (is_first ||
        ++last->second.layer == int64_t{layout.layers_per_page} * layout.layer_elements / kind.elements) {
      last->second = {.group = static_cast<int>(layout.windows.size()), .heads = spec.heads_of(layer)};
      layout.windows.push_back(layer.window);
    }
    layout.places.push_back(last->second);
  }
  for (int layer = 0, delta_nets = 0; layer < spec.layer_count(); ++layer) {
    if (spec.layers[layer].mixer == Mixer::kDeltaNet)
      layout.places[layer] = {.group = static_cast<int>(layout.windows.size()), .layer = delta_nets++};
  }
  return layout;
}

}  // namespace lorafleet::model
