// The rotation of heads, the KV write and paged attention, against float64.
#include <fmt/core.h>

#include "tests/kernels/rig.h"

namespace lorafleet::kernels {
namespace {

class AttentionTest : public DeviceTest {
 protected:
  static void check(Rig& rig, const Batch& batch) {
    const model::ModelSpec& spec = rig.spec();
    for (int layer = 0; layer < spec.layer_count(); ++layer) {
      SCOPED_TRACE(fmt::format("{} heads of {} on {} KV heads, layer {}, window {}, first position {}",
                               spec.heads, spec.head_dim, spec.kv_heads, layer, spec.layers[layer].window,
                               batch.runs[0].position));
      rig.write(Buffer::kHidden, rig.random(Buffer::kHidden, batch.rows));
      rig.attend(batch, layer);
      EXPECT_TRUE(rig.matches(Buffer::kQueries, GetParam().tolerance()));
      EXPECT_TRUE(rig.matches(Buffer::kAttended, GetParam().stored_tolerance()));
    }
  }

  // Prefills in chunks that end within pages, with decodes between them, then decodes alone.
  static void check_steps(const model::ModelSpec& spec, const RigOptions& options = {}) {
    Rig rig(GetParam(), spec, options);
    check(rig, rig.batch({{2, 0, 33}, {0, 0, 1}, {5, 0, 15}, {1, 0, 7}}));
    check(rig, rig.batch({{5, 15, 1}, {2, 33, 101}, {0, 1, 1}, {1, 7, 3}}));
    check(rig, rig.batch({{2, 134, 1}, {0, 2, 1}, {1, 10, 1}, {5, 16, 1}}));
  }
};

TEST_P(AttentionTest, EachHeadWidthMatches) {
  for (const int head_dim : {16, 64, 80, 96, 128}) check_steps(spec_of({.head_dim = head_dim}));
}

TEST_P(AttentionTest, ShortTurnsMatchInWideUnitsWithSplitKeys) {
  model::ModelSpec spec = spec_of({.heads = 6, .kv_heads = 2, .head_dim = 80});
  set_windows(spec, {0, 90});
  Rig rig(GetParam(), spec, {.tuning = {.min_split_keys = 8, .reread_keys = 1}});
  check(rig, rig.batch({{0, 0, 200}, {1, 0, 3}}));
  check(rig, rig.batch({{1, 3, 1}, {0, 200, 30}}));
  check(rig, rig.batch({{0, 230, 1}, {1, 4, 1}}));
  check(rig, rig.batch({{0, 231, 11}}));
}

TEST_P(AttentionTest, EachGroupOfQueryHeadsMatches) {
  for (const int group : {1, 3, 4, 7})
    check_steps(spec_of({.heads = 2 * group, .kv_heads = 2, .head_dim = 64}));
}

TEST_P(AttentionTest, ManyHeadsMayShareOneKvHead) { check_steps(spec_of({.heads = 50, .kv_heads = 1})); }

TEST_P(AttentionTest, AWindowHidesOlderPositions) {
  for (const auto& windows : {std::vector{1, 5}, {16, 0}, {33, 130}}) {
    model::ModelSpec spec = spec_of();
    set_windows(spec, windows);
    check_steps(spec);
  }
}

TEST_P(AttentionTest, LargerPagesMatch) {
  for (const int page_tokens : {32, 256}) check_steps(spec_of(), {.page_tokens = page_tokens});
}

TEST_P(AttentionTest, NormsOnQueriesAndKeysMatch) {
  for (const int head_dim : {16, 80, 128}) {
    model::ModelSpec spec = spec_of({.heads = 2, .kv_heads = 1, .head_dim = head_dim});
    spec.qk_norm = true;
    spec.has_bias.fill(true);
    check_steps(spec);
  }
}

TEST_P(AttentionTest, PartialAndAbsentRotationsMatch) {
  for (const int rotary_dim : {0, 24, 72}) {
    model::ModelSpec spec = spec_of({.heads = 2, .kv_heads = 1, .head_dim = 96});
    spec.rope.rotary_dim = rotary_dim;
    spec.rope.frequencies.resize(rotary_dim / 2);
    check_steps(spec);
  }
}

TEST_P(AttentionTest, LongRopeIsChosenSlotBySlot) {
  model::ModelSpec spec = spec_of();
  for (const float frequency : spec.rope.frequencies) spec.rope.long_frequencies.push_back(frequency / 3);
  spec.rope.long_above = 20;
  spec.rope.factor = 1.19F;
  Rig rig(GetParam(), spec);
  Batch first = rig.batch({{0, 0, 17}, {1, 0, 33}});
  first.openings[1].long_rope = true;
  check(rig, first);
  check(rig, rig.batch({{1, 33, 1}, {0, 17, 1}}));
}

TEST_P(AttentionTest, AReopenedSlotForgetsItsPast) {
  Rig rig(GetParam(), spec_of());
  check(rig, rig.batch({{0, 0, 50}}));
  check(rig, rig.batch({{0, 0, 3}}));
  check(rig, rig.batch({{0, 3, 20}}));
}

TEST_P(AttentionTest, ManyDecodesOfDifferentLengthsMatch) {
  Rig rig(GetParam(), spec_of());
  std::vector<Sequence> decodes;
  for (int slot = 0; slot < 133; ++slot) {
    const int length = 1 + slot % 35;
    check(rig, rig.batch({{slot, 0, length}}));
    decodes.push_back({slot, length, 1});
  }
  check(rig, rig.batch(decodes));
}

TEST_P(AttentionTest, ALongContextMatches) {
  constexpr int kChunk = 300;
  constexpr int kLength = 15 * kChunk;
  model::ModelSpec spec = spec_of({.heads = 3, .kv_heads = 1, .head_dim = 64});
  set_windows(spec, {0, 1500});
  RigOptions options;
  options.limits.max_model_len = kLength + 100;
  Rig rig(GetParam(), spec, options);
  for (int position = 0; position < kLength; position += kChunk) {
    const Batch batch = rig.batch({{0, position, kChunk}});
    for (int layer = 0; layer < spec.layer_count(); ++layer) {
      rig.write(Buffer::kHidden, rig.random(Buffer::kHidden, kChunk));
      rig.linear(batch, layer, model::Linear::kQkv);
    }
  }
  check(rig, rig.batch({{0, kLength, 1}}));
  check(rig, rig.batch({{0, kLength + 1, 37}, {1, 0, 2}}));
  check(rig, rig.batch({{1, 2, 1}, {0, kLength + 38, 1}}));
}

INSTANTIATE_TEST_SUITE_P(Kernels, AttentionTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
