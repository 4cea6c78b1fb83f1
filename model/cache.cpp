// Takes the largest groups that leave little of their pages empty.
#include "model/cache.h"

#include <map>

namespace lorafleet::model {
namespace {

// The last group of each window may have unused places. There is at most one for so many layers.
constexpr int kLayersPerUnusedPlace = 16;

int layers_per_page(const ModelSpec& spec) {
  std::map<int, int> layers_by_window;
  for (const LayerSpec& layer : spec.layers) ++layers_by_window[layer.window];
  for (int size = spec.layer_count(); size > 1; --size) {
    int unused = 0;
    for (const auto& [window, layers] : layers_by_window) unused += (size - layers % size) % size;
    if (unused * kLayersPerUnusedPlace <= spec.layer_count()) return size;
  }
  return 1;
}

}  // namespace

CacheLayout cache_layout(const ModelSpec& spec) {
  CacheLayout layout{.layers_per_page = layers_per_page(spec)};
  std::map<int, CachePlace> last_by_window;
  for (const LayerSpec& layer : spec.layers) {
    const auto [last, is_first] = last_by_window.try_emplace(layer.window);
    if (is_first || ++last->second.layer == layout.layers_per_page) {
      last->second = {.group = static_cast<int>(layout.windows.size())};
      layout.windows.push_back(layer.window);
    }
    layout.places.push_back(last->second);
  }
  return layout;
}

}  // namespace lorafleet::model
