// Latent attention, against float64 attention over keys and values that are made in full.
#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "tests/kernels/rig.h"
#include "tests/kernels/variant_maker.h"

namespace lorafleet::kernels {
namespace {

using enum Coding;
using model::Linear;
using model::Module;

struct Widths {
  int heads = 3;
  int plain_dim = 24;
  int rotary_dim = 8;
  model::LatentAttention latent = {.kv_rank = 40, .query_rank = 48, .value_dim = 16, .interleaved = true};
};

model::ModelSpec latent_spec(const Widths& shape = {}) {
  model::ModelSpec spec = spec_of(
      {.hidden = 72, .heads = shape.heads, .kv_heads = 1, .head_dim = shape.plain_dim + shape.rotary_dim});
  spec.rope = spec_of({.head_dim = shape.rotary_dim}).rope;
  spec.rope.factor = 1.125F;
  set_latent(spec, shape.latent);
  return spec;
}

class LatentTest : public DeviceTest {
 protected:
  static void check(Rig& rig, const std::vector<Sequence>& sequences,
                    double tolerance = GetParam().tolerance()) {
    const Batch batch = rig.batch(sequences);
    for (int layer = 0; layer < rig.spec().layer_count(); ++layer) {
      SCOPED_TRACE(fmt::format("{} heads, {} rows, layer {}", rig.spec().heads, batch.rows, layer));
      rig.write(Buffer::kHidden, rig.random(Buffer::kHidden, batch.rows));
      rig.attend(batch, layer);
      if (rig.spec().latent.query_rank > 0) {
        EXPECT_TRUE(rig.matches(Buffer::kQueryLatent, tolerance));
      }
      EXPECT_TRUE(rig.matches(Buffer::kQueries, tolerance));
      EXPECT_TRUE(rig.matches(Buffer::kAttended, GetParam().stored_tolerance()));
    }
  }
};

TEST_P(LatentTest, PrefillsChunksAndDecodesMatchWithEitherPairingAndEitherSourceOfQueries) {
  for (const auto& [interleaved, query_rank] : {std::pair(true, 48), std::pair(false, 0)}) {
    Rig rig(GetParam(), latent_spec({.latent = {40, query_rank, 16, interleaved}}));
    check(rig, {{0, 0, 1}});
    check(rig, {{1, 0, 33}, {0, 1, 7}, {2, 0, 3}});
    check(rig, {{2, 3, 1}, {1, 33, 133}, {0, 8, 1}});
    check(rig, {{1, 166, 1}, {0, 9, 1}, {2, 4, 1}});
  }
}

TEST_P(LatentTest, LongContextsMatchAcrossPagesOfEachSize) {
  for (const int page_tokens : {16, 64}) {
    Rig rig(GetParam(), latent_spec({.heads = 2}), {.page_tokens = page_tokens});
    const WeightedAdapter adapter = rig.adapter(5, Linear::kKvUp);
    check(rig, {{0, 0, 300, {adapter}}, {1, 0, 2}});
    check(rig, {{0, 300, 130, {adapter}}});
    check(rig, {{1, 2, 1}, {0, 430, 2, {adapter}}});
  }
}

// On a GPU, the long runs have their keys and values expanded.
TEST_P(LatentTest, LongPromptsMatchBesideRowsThatKeepTheLatents) {
  Rig rig(GetParam(), latent_spec(), {.tuning = {.expanded_rows = 70}});
  const WeightedAdapter on_kv_up = rig.adapter(5, Linear::kKvUp);
  const WeightedAdapter elsewhere = rig.adapter(5, Linear::kQuery);
  check(rig, {{0, 0, 270}});
  check(rig, {{3, 0, 2}, {0, 270, 101}, {1, 0, 80, {on_kv_up}}, {2, 0, 77, {elsewhere}}});
  check(rig, {{0, 371, 1}, {2, 77, 1, {elsewhere}}});
}

TEST_P(LatentTest, LongPromptsMatchWithStacksAndHighRanksOnKvUp) {
  Rig rig(GetParam(), latent_spec({3, 64, 8, {264, 0, 40, true}}),
          {.pool_mib = 16, .tuning = {.expanded_rows = 70}});
  const std::vector<WeightedAdapter> stack = {rig.adapter(75, Linear::kKvUp, -0.75F),
                                              rig.adapter(3, Linear::kQuery), rig.adapter(9, Linear::kKvUp)};
  check(rig, {{0, 0, 190, stack}, {1, 0, 71, {stack.back()}}});
  check(rig, {{2, 0, 180}, {0, 190, 80, stack}});
}

TEST_P(LatentTest, HeadsThatDoNotFitTheScratchSpaceAreExpandedInTurns) {
  Rig rig(GetParam(), latent_spec({259, 8, 8, {8, 0, 8, true}}), {.pool_mib = 16});
  check(rig, {{0, 0, 257, {rig.adapter(5, Linear::kKvUp)}}});
}

TEST_P(LatentTest, DeepSeeksWidthsAndAwkwardOnesMatch) {
  for (const Widths& shape :
       {Widths{2, 128, 64, {512, 1536, 128, true}}, Widths{128, 8, 64, {512, 0, 8, true}},
        Widths{17, 40, 24, {264, 8, 72, false}}}) {
    Rig rig(GetParam(), latent_spec(shape), {.pool_mib = 16});
    const WeightedAdapter adapter = rig.adapter(9, Linear::kKvUp);
    check(rig, {{0, 0, shape.heads == 128 ? 3 : 19, {adapter}}, {1, 0, 1}});
  }
}

TEST_P(LatentTest, MixedRanksAndStacksOnEveryProjectionShareABatchWithTheBase) {
  for (const int query_rank : {48, 0}) {
    Rig rig(GetParam(), latent_spec({.latent = {40, query_rank, 16, true}}), {.pool_mib = 32});
    const WeightedAdapter five = rig.adapter(5);
    const std::vector<std::vector<WeightedAdapter>> stacks = {
        {rig.adapter(1)},
        {five},
        {},
        {rig.adapter(8, Linear::kKvUp, -0.75F), {five.adapter, 0.5F}},
        {rig.adapter(24)},
        {rig.adapter(256, Linear::kKvUp)},
        {rig.adapter(3, Linear::kLatents)}};
    std::vector<Sequence> prefills;
    std::vector<Sequence> decodes;
    for (int slot = 0; slot < std::ssize(stacks); ++slot) {
      prefills.push_back({slot, 0, 1 + 3 * slot, stacks[slot]});
      decodes.push_back({slot, 1 + 3 * slot, 1, stacks[slot]});
    }
    check(rig, prefills);
    check(rig, decodes);
  }
}

TEST_P(LatentTest, AnAdapterOnKvUpMovesTheOutputFarBeyondTheTolerance) {
  Rig rig(GetParam(), latent_spec());
  const Grid in = rig.random(Buffer::kHidden, 7);
  std::vector<Grid> outputs;
  for (const auto& adapters : {std::vector<WeightedAdapter>{}, {rig.adapter(5, Linear::kKvUp)}}) {
    rig.write(Buffer::kHidden, in);
    rig.attend(rig.batch({{0, 0, 7, adapters}}), 0);
    outputs.push_back(rig.read(Buffer::kAttended, 7));
  }
  EXPECT_NE(difference(outputs[1], outputs[0], 10 * GetParam().stored_tolerance()), "");
}

TEST_P(LatentTest, GainsShiftsNormsAndReplacedWeightsMatch) {
  model::ModelSpec spec = latent_spec();
  for (const Module module : {Module::kQueryLatent, Module::kKvLatent})
    spec.has_bias[static_cast<int>(module)] = true;
  Rig rig(GetParam(), spec, {.pool_mib = 24});
  const auto place = [&](Variant variant, uint64_t seed = 1) {
    return rig.variant(make_variant(spec, GetParam().dtype, variant, seed));
  };
  const WeightedAdapter biased = place(Variant::kLoraBias);
  // Gains and LoRAs are folded into weights, which are then rounded to the model's type.
  check(rig,
        {{0, 0, 7, {place(Variant::kDora)}},
         {1, 0, 2},
         {2, 0, 5, {biased}},
         {3, 0, 3, {place(Variant::kNorms)}},
         {4, 0, 4, {place(Variant::kWeights)}},
         {5, 0, 3, {{biased.adapter, -0.5F}, {place(Variant::kLoraBias, 2).adapter, 0.75F}}}},
        GetParam().stored_tolerance());
}

TEST_P(LatentTest, QuantizedProjectionsMatch) {
  for (const PartFormat& format : {PartFormat{{kFp8, 0}}, PartFormat{{kInt4, 8}, true}}) {
    Rig rig(GetParam(), latent_spec(), {.format_of = [&](Module, int) { return format; }});
    check(rig, {{0, 0, 9, {rig.adapter(5)}}, {1, 0, 2}});
  }
}

TEST_P(LatentTest, AReplayOfAWholeDecoderWithQuantizedExpertsEqualsTheDirectLaunch) {
  model::ModelSpec spec = latent_spec();
  set_experts(spec, {.count = 6, .active = 2, .intermediate = 24, .shared_intermediate = 24}, {false, true});
  Rig rig(GetParam(), spec, {.pool_mib = 16, .format_of = [](Module module, int) {
                               return module == Module::kHead ? PartFormat{} : PartFormat{{kInt4, 8}, true};
                             }});
  const WeightedAdapter everywhere = rig.adapter(5);
  const WeightedAdapter on_output = rig.adapter(8, Linear::kOutput);
  // All have one bucket. The first is recorded with no adapter on the experts or on kv_up.
  for (const std::vector<Sequence>& sequences : {std::vector<Sequence>{{0, 0, 7, {on_output}, 7}},
                                                 {{0, 0, 2, {}, 2}, {1, 0, 3, {everywhere}, 3}},
                                                 {{2, 0, 8, {everywhere, on_output}, 8}},
                                                 {{0, 0, 6, {on_output}, 6}},
                                                 {{0, 0, 5, {}, 5}}}) {
    const Batch batch = rig.batch(sequences);
    const std::vector<model::ScoredToken> direct = rig.launch_decoder(batch, Launch::kDirect)->wait();
    for (const model::ScoredToken& scored : direct) EXPECT_NE(scored.token, model::kNoToken);
    EXPECT_TRUE(rig.launch_decoder(batch, Launch::kThroughRunLayers)->wait() == direct);
  }
}

TEST_P(LatentTest, RandomMatricesOfKvUpAndOfExpertsGiveOutputsOfTheirSize) {
  model::ModelSpec spec = latent_spec();
  set_experts(spec, {.count = 3, .active = 1, .intermediate = 40, .normalize = true}, {true, true});
  Rig rig(GetParam(), spec);
  Backend& backend = rig.backend();
  const Batch batch = batch_of(rig, Linear::kRouter, Mix(16, {1, {}}));
  rig.write(Buffer::kHidden, rig.random(Buffer::kHidden, batch.rows));
  rig.attend(batch, 0);
  // Each keeps its inputs' variance.
  const auto random = [&](Linear linear) {
    const auto inputs = static_cast<float>(shape_of(spec, modules_of(spec, linear).front()).in);
    return backend.make_random_matrix(linear, std::sqrt(3 / inputs), static_cast<uint64_t>(linear));
  };
  const auto kv_up = random(Linear::kKvUp);
  const auto router = random(Linear::kRouter);
  const auto gate_up = random(Linear::kExpertGateUp);
  const auto down = random(Linear::kExpertDown);
  const auto norm = backend.make_vector(std::vector<float>(spec.hidden, 1));
  Rows* hidden = &rig.rows(Buffer::kHidden);
  rig.write(Buffer::kResidual, Grid(batch.rows, spec.hidden));
  backend.begin_step(batch);
  backend.latent_attention({0,
                            Linear::kKvUp,
                            kv_up.get(),
                            {.cache = cache_layout(spec).places[0],
                             .scale = spec.layers[0].attention_scale,
                             .queries = &rig.rows(Buffer::kQueries),
                             .out = &rig.rows(Buffer::kAttended)}});
  backend.linear({0, Linear::kRouter, hidden, router.get(), nullptr, Route{}, nullptr});
  backend.experts({0,
                   hidden,
                   {Linear::kExpertGateUp, gate_up.get()},
                   {Linear::kExpertDown, down.get()},
                   spec.activation,
                   nullptr,
                   AddAndNorm{&rig.rows(Buffer::kResidual), {norm.get()}},
                   hidden});
  backend.end_step()->wait();

  const auto size_in = [&](Buffer buffer) {
    const std::vector<double> values = rig.read(buffer, batch.rows).values;
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / values.size());
  };
  EXPECT_NEAR(size_in(Buffer::kAttended), 1, 0.25);
  // The root mean square of SiLU on a standard normal is 0.6.
  EXPECT_NEAR(size_in(Buffer::kResidual), 0.6, 0.25);
}

INSTANTIATE_TEST_SUITE_P(Kernels, LatentTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
