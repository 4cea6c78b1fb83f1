// How layers are sorted into cache groups.
#include "model/cache.h"

#include <gmock/gmock.h>

#include <set>

namespace lorafleet::model {
namespace {

// Every `period`-th layer sees all positions, and the others 512.
CacheLayout alternating_layout(int layers, int period) {
  ModelSpec spec{.kv_heads = 1, .head_dim = 8};
  for (int layer = 1; layer <= layers; ++layer)
    spec.layers.push_back({.window = layer % period == 0 ? 0 : 512});
  CacheLayout layout = cache_layout(spec);
  std::set<std::pair<int, int>> taken;
  for (int layer = 0; layer < layers; ++layer) {
    const CachePlace place = layout.places.at(layer);
    EXPECT_EQ(layout.windows.at(place.group), spec.layers[layer].window);
    EXPECT_LT(place.layer, layout.layers_per_page);
    EXPECT_TRUE(taken.emplace(place.group, place.layer).second);
  }
  return layout;
}

TEST(CacheLayout, LayersThatAreAlikeMakeOneGroup) {
  EXPECT_THAT(alternating_layout(32, 1).windows, testing::ElementsAre(0));
  EXPECT_THAT(alternating_layout(32, 100).windows, testing::ElementsAre(512));
  EXPECT_EQ(alternating_layout(32, 1).layers_per_page, 32);
}

TEST(CacheLayout, GroupsLeaveAtMostASixteenthOfTheirPagesUnused) {
  EXPECT_EQ(alternating_layout(24, 2).layers_per_page, 12);
  for (int layers = 1; layers <= 80; ++layers) {
    for (const int period : {2, 4, 6, 28}) {
      const CacheLayout layout = alternating_layout(layers, period);
      EXPECT_LE(16 * (std::ssize(layout.windows) * layout.layers_per_page - layers), layers);
    }
  }
}

TEST(CacheLayout, APageHoldsMoreOfTheSmallerLayersAndNoneThatSharesAnothers) {
  ModelSpec spec{.kv_heads = 1, .head_dim = 8, .attention = {.wide_heads = {1, 16}}};
  spec.layers = {{.window = 4}, {.window = 4}, {.wide_heads = true}, {.window = 4, .kv_source = 1}};
  const CacheLayout layout = cache_layout(spec);
  EXPECT_THAT(layout.windows, testing::ElementsAre(4, 0));
  EXPECT_EQ(layout.layers_per_page * layout.layer_elements, 32);
  EXPECT_EQ(std::pair(layout.places[3].group, layout.places[3].layer), std::pair(0, 1));
}

}  // namespace
}  // namespace lorafleet::model
