// Slices over ranks, pages and tiles.
#include "model/pages.h"

#include <set>

#include "tests/model/files.h"

namespace lorafleet::model {
namespace {

using testing::HasSubstr;

// Llama 3 8B, with a vocabulary that divides over no group.
ModelSpec large_spec() {
  return {.layers = std::vector<model::LayerSpec>(32),
          .hidden = 4096,
          .intermediate = 14336,
          .heads = 32,
          .kv_heads = 8,
          .head_dim = 128,
          .vocab = 128257};
}

TEST(Sharding, RanksShareEachModuleWithoutGapOrOverlap) {
  const ModelSpec spec = large_spec();
  for (const int count : {1, 2, 4, 8}) {
    for (int index = 0; index <= place_of(Module::kHead); ++index) {
      const Module module = kProjections[index].module;
      const bool by_input = module == Module::kOutput || module == Module::kDown;
      const auto [in, out] = shape_of(spec, module);
      int64_t next = 0;
      for (int tp_rank = 0; tp_rank < count; ++tp_rank) {
        const Slice slice = slice_of(spec, module, {tp_rank, count});
        EXPECT_EQ(by_input ? slice.out : slice.in, (Range{0, by_input ? out : in}));
        EXPECT_EQ((by_input ? slice.in : slice.out).begin, next);
        next += (by_input ? slice.in : slice.out).size;
      }
      EXPECT_EQ(next, by_input ? in : out);
    }
  }
}

TEST(Sharding, WithMoreRanksThanKvHeadsEachHoldsTheHeadThatItsQueriesRead) {
  const ModelSpec spec = large_spec();
  for (const int count : {16, 32}) {
    for (int index = 0; index < count; ++index) {
      const Range queries = slice_of(spec, Module::kQuery, {index, count}).out;
      for (const int64_t column : {queries.begin, queries.begin + queries.size - 1}) {
        const Range kv_head = {column / 128 / 4 * 128, 128};
        EXPECT_EQ(slice_of(spec, Module::kKey, {index, count}).out, kv_head);
        EXPECT_EQ(slice_of(spec, Module::kValue, {index, count}).out, kv_head);
      }
    }
  }
}

TEST(Sharding, NamesWhatDoesNotDivide) {
  const ModelSpec spec{
      .layers = {LayerSpec{}}, .hidden = 64, .intermediate = 100, .heads = 24, .kv_heads = 4, .head_dim = 8};
  const auto refusal = [&](int count) { return error_of([&] { slice_of(spec, Module::kUp, {0, count}); }); };
  EXPECT_THAT(refusal(5), HasSubstr("24 attention heads do not divide over 5"));
  EXPECT_THAT(refusal(6), HasSubstr("4 KV heads"));
  EXPECT_THAT(refusal(8), HasSubstr("100 MLP features"));
}

TEST(PageLayout, APageIsOneKvBlockOfARank) {
  EXPECT_EQ(page_layout(large_spec(), DType::kBfloat16, 1).page_tokens, 16);
  EXPECT_EQ(page_layout(large_spec(), DType::kBfloat16, 1).page_bytes(), 2 << 20);
  EXPECT_EQ(page_layout(large_spec(), DType::kBfloat16, 16).page_bytes(), 256 << 10);
  EXPECT_EQ(page_layout(large_spec(), DType::kFloat32, 1, 64).page_bytes(), 16 << 20);
}

TEST(PageLayout, ATinyModelGetsMoreTokensAndWholeTiles) {
  const ModelSpec spec{.layers = std::vector<model::LayerSpec>(3),
                       .hidden = 6,
                       .intermediate = 8,
                       .heads = 1,
                       .kv_heads = 1,
                       .head_dim = 6};
  EXPECT_EQ(page_layout(spec, DType::kFloat32, 1).page_tokens, 512);  // Of 144 bytes each.
  EXPECT_EQ(page_layout(spec, DType::kFloat32, 1, 16).tiles_per_page, 1);
}

TEST(PageLayout, RefusesBadTokenCounts) {
  for (const int tokens : {-16, 0, 8, 24, 1 << 20}) {
    EXPECT_THAT(error_of([&] { page_layout(large_spec(), DType::kFloat16, 1, tokens); }),
                HasSubstr("not " + std::to_string(tokens)));
  }
  EXPECT_THAT(error_of([] { page_layout(large_spec(), DType::kFloat32, 1, 1 << 16); }), HasSubstr("2 GiB"));
}

TEST(AdapterLayout, NumbersEveryTileOnce) {
  const std::vector<LoraTarget> targets = {
      {0, Module::kKey, 5}, {0, Module::kHead, 8}, {1, Module::kDown, 17}};
  const AdapterLayout layout = adapter_layout(large_spec(), targets);
  EXPECT_EQ(layout.tiles, (16 + 4) + (16 + 502) + 3 * (56 + 16));
  EXPECT_EQ(layout.max_groups, 3);
  std::set<int> tiles;
  for (const TargetTiles& target : layout.targets) {
    for (int group = 0; group < target.groups; ++group) {
      for (int strip = 0; strip < target.a_strips; ++strip) tiles.insert(target.a_tile(group, strip));
      for (int strip = 0; strip < target.b_strips; ++strip) tiles.insert(target.b_tile(group, strip));
    }
  }
  EXPECT_EQ(tiles.size(), layout.tiles);
  EXPECT_EQ(*tiles.rbegin(), layout.tiles - 1);
}

TEST(AdapterLayout, CountsOnlyARanksSlice) {
  const std::vector<LoraTarget> targets = {{0, Module::kDown, 8}};
  EXPECT_EQ(adapter_layout(large_spec(), targets, {1, 4}).tiles, 14 + 16);
}

}  // namespace
}  // namespace lorafleet::model
