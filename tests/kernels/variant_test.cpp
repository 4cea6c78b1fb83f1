// DoRA, biases, replaced weights and norms, embeddings and other vocabularies, against float64.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "adapter/lower/lower.h"
#include "base/error.h"
#include "tests/kernels/reference_sampling.h"
#include "tests/kernels/rig.h"
#include "tests/kernels/variant_maker.h"

namespace lorafleet::kernels {
namespace {

using model::Linear;
using Stack = std::vector<WeightedAdapter>;

const RigOptions kOptions = {.limits = {.max_rows = 480,
                                        .max_logit_rows = 480,
                                        .max_slots = 32,
                                        .max_model_len = 80,
                                        .max_row_groups = 4096},
                             .pool_mib = 24,
                             .max_extra_vocab = kExtraVocab};

// Its pages have three tiles.
model::ModelSpec like_qwen() {
  model::ModelSpec spec = spec_of({.hidden = 72, .intermediate = 264, .head_dim = 48});
  spec.qk_norm = true;
  return spec;
}

model::ModelSpec like_gpt2() {
  model::ModelSpec spec = spec_of({.hidden = 72, .intermediate = 136});
  spec.rope = {};
  spec.max_positions = 83;
  spec.norm = model::NormKind::kLayer;
  spec.has_bias.fill(true);
  spec.gated_mlp = false;
  spec.activation = model::Activation::kGeluTanh;
  return spec;
}

class VariantTest : public DeviceTest {
 protected:
  // Gains and LoRAs are folded into weights, which are then rounded to the model's type.
  static double tolerance() { return GetParam().stored_tolerance(); }

  static WeightedAdapter place(Rig& rig, Variant variant, uint64_t seed = 1) {
    return rig.variant(make_variant(rig.spec(), GetParam().dtype, variant, seed));
  }

  // Each variant, then the base, a plain adapter, and a stack.
  static std::vector<Stack> every_stack(Rig& rig) {
    std::vector<Stack> stacks;
    stacks.reserve(kVariants.size() + 3);
    for (const Variant variant : kVariants) stacks.push_back({place(rig, variant)});
    const WeightedAdapter plain = rig.adapter(9);
    stacks.emplace_back();
    stacks.push_back({plain});
    stacks.push_back({{stacks[0][0].adapter, -0.5F},
                      {plain.adapter, 0.5F},
                      {stacks[1][0].adapter, 0.75F},
                      {place(rig, Variant::kLoraBias, 2).adapter, 0.25F},
                      {place(rig, Variant::kEmbeddingLora, 2).adapter, -1.5F}});
    return stacks;
  }

  // A slot a stack, with `rows` rows or one or two more, all of which go through the head.
  static Batch batch_of(Rig& rig, const std::vector<Stack>& stacks, int rows) {
    std::vector<Sequence> sequences;
    sequences.reserve(stacks.size());
    for (int slot = 0; slot < std::ssize(stacks); ++slot)
      sequences.push_back({slot, 0, rows + slot % 3, stacks[slot], rows + slot % 3});
    return rig.batch(sequences);
  }

  static void check_logits(Rig& rig, const Batch& batch) {
    Grid logits = rig.read(Buffer::kLogits, static_cast<int>(batch.logit_rows.size()));
    for (const Segment& segment : batch.logit_segments) {
      for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row)
        std::fill(logits.row(row) + rig.vocab_of(segment.adapters), logits.row(row + 1), 0);
    }
    EXPECT_EQ(difference(logits, rig.expected(Buffer::kLogits), tolerance()), "");
  }

  static void check(Rig& rig, const Batch& batch, int layer, Linear linear) {
    SCOPED_TRACE(fmt::format("layer {}, linear {}, {} rows", layer, static_cast<int>(linear), batch.rows));
    rig.write(input_of(linear), rig.random(input_of(linear), batch.rows));
    rig.write(Buffer::kResidual, rig.random(Buffer::kResidual, batch.rows));
    if (linear == Linear::kQkv) {
      // Keys and values show only through attention, a second operation.
      rig.attend(batch, layer);
      EXPECT_TRUE(rig.matches(Buffer::kAttended, 2 * tolerance()));
    } else {
      rig.linear(batch, layer, linear);
    }
    if (linear == Linear::kHead) return check_logits(rig, batch);
    // The activation multiplies two outputs, and so adds their errors.
    EXPECT_TRUE(rig.matches(output_of(linear), (linear == Linear::kGateUp ? 2 : 1) * tolerance()));
    EXPECT_TRUE(rig.matches(Buffer::kResidual, tolerance()));
  }

  static void check_each_operation(const model::ModelSpec& spec, std::initializer_list<int> row_counts) {
    Rig rig(GetParam(), spec, kOptions);
    const std::vector<Stack> stacks = every_stack(rig);
    for (const int rows : row_counts) {
      const Batch batch = batch_of(rig, stacks, rows);
      rig.embed(batch);
      EXPECT_TRUE(rig.matches(Buffer::kResidual, tolerance()));
      EXPECT_TRUE(rig.matches(Buffer::kHidden, tolerance()));
      for (int layer = 0; layer < spec.layer_count(); ++layer) {
        for (const Linear linear : {Linear::kQkv, Linear::kOutput, Linear::kGateUp, Linear::kDown})
          check(rig, batch, layer, linear);
      }
      check(rig, batch, 0, Linear::kHead);
    }
  }

  // The errors of a dozen operations add up, as a random walk.
  static void check_decoder(Rig& rig, const Batch& batch) {
    const auto tokens = rig.decode(batch, Launch::kThroughRunLayers);
    EXPECT_TRUE(rig.matches(Buffer::kHidden, 4 * tolerance()));
    for (const Segment& segment : batch.logit_segments) {
      for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
        ASSERT_NE(tokens.at(row).token, model::kNoToken);
        const std::span logits(rig.expected(Buffer::kLogits).row(row), rig.vocab_of(segment.adapters));
        EXPECT_NEAR(tokens[row].logprob, expected_score(logits, tokens[row].token, 1).logprob,
                    8 * tolerance());
      }
    }
  }
};

// With 37 rows a stack the step is long, and takes the wide kernels.
TEST_P(VariantTest, EachOperationMatchesWithAllVariantsInOneBatch) {
  check_each_operation(like_qwen(), {1, 37});
}

TEST_P(VariantTest, BiasesLayerNormsAndLearnedPositionsMatch) { check_each_operation(like_gpt2(), {9}); }

TEST_P(VariantTest, RowsAndVectorsLongerThanATileMatch) {
  check_each_operation(spec_of({.hidden = 40, .intermediate = 2120, .vocab = 2111}), {1});
}

// One bucket of rows, whose recordings differ by what the step's adapters reach.
TEST_P(VariantTest, TheDecoderMatchesAsVariantsComeAndGo) {
  for (const model::ModelSpec& spec : {like_qwen(), like_gpt2()}) {
    Rig rig(GetParam(), spec, kOptions);
    const std::vector<Stack> stacks = every_stack(rig);
    const Stack& plain = stacks[stacks.size() - 2];
    check_decoder(rig, batch_of(rig, {plain, {}}, 3));
    for (size_t i = 0; i < stacks.size(); ++i) {
      SCOPED_TRACE(fmt::format("stack {}", i));
      check_decoder(
          rig, batch_of(rig, i % 2 == 0 ? std::vector{stacks[i], plain} : std::vector{{}, stacks[i]}, 3));
    }
    check_decoder(rig, batch_of(rig, stacks, 2));
  }
}

TEST_P(VariantTest, AVariantChangesItsOwnRowsAndNoBitOfTheOthers) {
  Rig rig(GetParam(), like_qwen(), kOptions);
  const WeightedAdapter plain = rig.adapter(9);
  Batch batch = rig.batch({{0, 0, 3, {}, 3}, {1, 0, 4, {plain}, 4}, {2, 0, 7, {}, 7}});
  for (model::Token& token : batch.openings[2].tokens) token %= 200;  // Every vocabulary has these.
  const auto expected = rig.launch_decoder(batch, Launch::kThroughRunLayers)->wait();
  for (const Variant variant : kVariants) {
    SCOPED_TRACE(fmt::format("variant {}", static_cast<int>(variant)));
    batch.segments[2].adapters = batch.logit_segments[2].adapters = {place(rig, variant)};
    const auto tokens = rig.launch_decoder(batch, Launch::kThroughRunLayers)->wait();
    EXPECT_TRUE(std::equal(expected.begin(), expected.begin() + 7, tokens.begin()));
    double change = 0;
    for (int row = 7; row < 14; ++row) change += std::abs(tokens.at(row).logprob - expected[row].logprob) / 7;
    EXPECT_GT(change, 0.15);
  }
}

TEST_P(VariantTest, EachRowDrawsFromItsOwnVocabulary) {
  Rig rig(GetParam(), spec_of(), kOptions);
  const int base = rig.spec().vocab;
  const std::vector<Stack> stacks = {
      {place(rig, Variant::kGrown)}, {}, {place(rig, Variant::kShrunk)}, {place(rig, Variant::kGrownLora)}};
  std::vector<Sequence> sequences;
  sequences.reserve(24);
  for (int slot = 0; slot < 24; ++slot) sequences.push_back({slot, 0, 9, stacks[slot / 6], 1});
  Batch batch = rig.batch(sequences);
  // The later tokens are the likelier, so that a row would draw any that it could see.
  Grid logits = random_table(24, base + kExtraVocab, 0, 1, DType::kFloat32, 1);
  for (int slot = 0; slot < 24; ++slot) {
    for (int token = 0; token < logits.cols; ++token)
      logits.row(slot)[token] = static_cast<float>(logits.row(slot)[token] + token / 16.0);
    SlotOpening& opening = batch.openings[slot];
    opening.tokens.resize(opening.prompt_length = 9);
    opening.sampling = {.top_k = slot % 3 * 7, .seed = static_cast<uint64_t>(slot), .top_logprobs = 5};
    if (slot % 2 == 1) {
      opening.sampling.repetition_penalty = 1.5F;
      opening.sampling.min_tokens = 1;
      opening.sampling.stop_tokens = {5, base - 1};
      opening.sampling.logit_bias = {{base - 2, 2}};
    }
    batch.logit_rows[slot].use = LogitUse::kSample;
  }
  rig.write(Buffer::kLogits, logits);
  rig.backend().begin_step(batch);
  rig.backend().sample(rig.rows(Buffer::kLogits));
  const auto tokens = rig.backend().end_step()->wait();

  for (int slot = 0; slot < 24; ++slot) {
    const int vocab = rig.vocab_of(stacks[slot / 6]);
    const std::span<const double> own(logits.row(slot), vocab);
    SlotOpening opening = batch.openings[slot];
    std::erase_if(opening.sampling.stop_tokens, [&](model::Token token) { return token >= vocab; });
    std::erase_if(opening.sampling.logit_bias, [&](const auto& bias) { return bias.token >= vocab; });
    ASSERT_EQ(tokens.at(slot).token, expected_token(opening, own)) << "slot " << slot;
    const model::ScoredToken expected = expected_score(own, tokens[slot].token, 5);
    EXPECT_NEAR(tokens[slot].logprob, expected.logprob, 1e-4);
    for (int i = 0; i < 5; ++i) EXPECT_EQ(tokens[slot].top.at(i).token, expected.top[i].token);
  }
  EXPECT_GE(tokens[0].token, base);
}

TEST_P(VariantTest, NewWeightsAreUsedOnceTheRecordingsAreForgotten) {
  Rig rig(GetParam(), like_qwen(), kOptions);
  const WeightedAdapter adapter = place(rig, Variant::kLoraBias);
  for (int round = 0; round < 2; ++round) {
    check_decoder(rig, batch_of(rig, {{}}, 3));
    check_decoder(rig, batch_of(rig, {{adapter}}, 3));
    rig.forget_weights();
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, VariantTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

class CpuVariantTest : public VariantTest {};

TEST_P(CpuVariantTest, OddWidthsMatch) {
  model::ModelSpec spec =
      spec_of({.hidden = 45, .intermediate = 257, .heads = 3, .kv_heads = 1, .head_dim = 10});
  spec.qk_norm = true;
  check_each_operation(spec, {2});
}

INSTANTIATE_TEST_SUITE_P(Kernels, CpuVariantTest, testing::ValuesIn(cpu_devices()),
                         testing::PrintToStringParamName());

TEST(Lowering, TheLayoutHoldsWhatIsLoweredInAnyTypeEvenWithDummyWeights) {
  const model::ModelSpec spec = like_gpt2();
  for (const Variant variant : kVariants) {
    const model::Adapter adapter = make_variant(spec, DType::kFloat32, variant);
    const model::AdapterLayout layout = layout_of(spec, adapter);
    std::vector<model::LoraTarget> targets;
    targets.reserve(layout.targets.size());
    for (const model::TargetTiles& tiles : layout.targets) targets.push_back(tiles.target);
    for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
      const size_t extras_tiles = layout.tiles - adapter_layout(spec, targets).tiles;
      EXPECT_EQ(lower(spec, adapter, {}, dtype).extras.bytes.size(),
                extras_tiles * model::kTileElements * size_of(dtype));
    }
    EXPECT_EQ(layout.max_groups, 1);
  }
}

TEST(Lowering, OneTableForBothEndsIsStoredOnce) {
  const model::ModelSpec spec = spec_of({.vocab = 4000});
  model::Adapter adapter = make_variant(spec, DType::kFloat32, Variant::kGrown);
  const int once = layout_of(spec, adapter).tiles;
  const model::Adapter other = make_variant(spec, DType::kFloat32, Variant::kGrown);
  adapter.tokens = other.tokens;
  EXPECT_NEAR(layout_of(spec, adapter).tiles, 2 * once, 2);
}

TEST(Lowering, AReplacedWeightIsRefusedOnlyIfItOverflowsTheType) {
  const model::ModelSpec spec = spec_of();
  const std::vector<float> row(spec.hidden, 65520.0F);
  model::Adapter adapter{.vocab = spec.vocab};
  adapter.tokens.rows = {{7}, {std::as_bytes(std::span(row)).data(), DType::kFloat32, 1, spec.hidden}};
  EXPECT_NO_THROW(lower(spec, adapter, {}, DType::kBfloat16));
  EXPECT_THROW(lower(spec, adapter, {}, DType::kFloat16), InputError);
}

}  // namespace
}  // namespace lorafleet::kernels
