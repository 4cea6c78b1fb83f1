// Each linear layer with its adapters and its epilogue, and the embedding, against float64.
#include <fmt/core.h>

#include <cmath>

#include "base/error.h"
#include "tests/kernels/rig.h"

namespace lorafleet::kernels {
namespace {

using model::Linear;
using model::Module;

constexpr std::array kLinears = {Linear::kQkv, Linear::kOutput, Linear::kGateUp, Linear::kDown,
                                 Linear::kHead};

class LinearTest : public DeviceTest {
 protected:
  static void check(Rig& rig, Linear linear, const Mix& mix) {
    const Batch batch = batch_of(rig, linear, mix);
    SCOPED_TRACE(fmt::format("linear {}, hidden {}, intermediate {}, {} rows in {} segments",
                             static_cast<int>(linear), rig.spec().hidden, rig.spec().intermediate, batch.rows,
                             batch.segments.size()));
    rig.write(input_of(linear), rig.random(input_of(linear), batch.rows));
    rig.write(Buffer::kResidual, rig.random(Buffer::kResidual, batch.rows));
    if (linear == Linear::kQkv) {
      // Keys and values show only through attention.
      rig.attend(batch, 1);
      EXPECT_TRUE(rig.matches(Buffer::kAttended, GetParam().stored_tolerance()));
    } else {
      rig.linear(batch, linear == Linear::kHead ? 0 : 1, linear);
    }
    EXPECT_TRUE(rig.matches(output_of(linear), GetParam().tolerance()));
    EXPECT_TRUE(rig.matches(Buffer::kResidual, GetParam().tolerance()));
  }

  static void check_all_linears(const model::ModelSpec& spec) {
    for (const Linear linear : kLinears) {
      Rig rig(GetParam(), spec, {.pool_mib = 16});
      check(rig, linear, {{7, {rig.adapter(5, linear)}}, {3, {}}, {1, {rig.adapter(24, linear)}}});
    }
  }
};

TEST_P(LinearTest, BaseMatchesAtAwkwardRowCounts) {
  Rig rig(GetParam(), spec_of());
  for (const Linear linear : kLinears) {
    for (const int rows : {1, 2, 3, 7, 16, 33, 133}) check(rig, linear, {{rows, {}}});
  }
}

TEST_P(LinearTest, OneAdapterOnAllRowsMatches) {
  Rig rig(GetParam(), spec_of());
  const WeightedAdapter adapter = rig.adapter(16);
  for (const Linear linear : kLinears) {
    for (const int rows : {1, 3, 7, 33, 133}) check(rig, linear, {{rows, {adapter}}});
  }
}

TEST_P(LinearTest, AdaptersMoveTheOutputFarBeyondTheTolerance) {
  Rig rig(GetParam(), spec_of());
  const WeightedAdapter adapter = rig.adapter(5);
  for (const Linear linear : kLinears) {
    const Grid in = rig.random(input_of(linear), 7);
    const Grid residual = rig.random(Buffer::kResidual, 7);
    std::vector<Grid> outputs;
    for (const Mix& mix : {Mix{{7, {}}}, Mix{{7, {adapter}}}}) {
      rig.write(input_of(linear), in);
      rig.write(Buffer::kResidual, residual);
      rig.linear(batch_of(rig, linear, mix), 0, linear);
      outputs.push_back(rig.read(output_of(linear), 7));
    }
    EXPECT_NE(difference(outputs[1], outputs[0], 10 * GetParam().tolerance()), "");
  }
}

TEST_P(LinearTest, MixedRanksShareABatchWithTheBase) {
  for (const Linear linear : kLinears) {
    Rig rig(GetParam(), spec_of({.hidden = 72, .intermediate = 264}));
    const auto with = [&](int lora_rank) { return std::vector{rig.adapter(lora_rank, linear)}; };
    const auto twice = with(5);
    check(rig, linear,
          {{1, with(1)},
           {3, twice},
           {2, {}},
           {7, with(8)},
           {33, with(24)},
           {9, with(256)},
           {1, twice},
           {1, {}}});
  }
}

TEST_P(LinearTest, EveryRowHasItsOwnAdapter) {
  for (const Linear linear : kLinears) {
    Rig rig(GetParam(), spec_of(), {.pool_mib = 24});
    Mix mix;
    for (int row = 0; row < 133; ++row) mix.push_back({1, {rig.adapter(1 + row % 11, linear)}});
    check(rig, linear, mix);
  }
}

TEST_P(LinearTest, LongSegmentsOfAPrefillMatch) {
  Rig rig(GetParam(), spec_of({.hidden = 72, .intermediate = 264}));
  const Mix mix = {
      {133, {rig.adapter(24)}}, {1, {rig.adapter(8)}}, {40, {}}, {127, {rig.adapter(5), rig.adapter(9)}}};
  for (const Linear linear : {Linear::kQkv, Linear::kOutput, Linear::kGateUp, Linear::kDown})
    check(rig, linear, mix);
}

TEST_P(LinearTest, StacksAddEachAdapterAtItsStrength) {
  for (const Linear linear : kLinears) {
    Rig rig(GetParam(), spec_of());
    const WeightedAdapter first = rig.adapter(5, linear, 0.5F);
    const WeightedAdapter second = rig.adapter(24, linear, -1.25F);
    const WeightedAdapter third = rig.adapter(8, linear, 0.75F);
    check(rig, linear,
          {{3, {first, second, third}},
           {1, {{first.adapter, 1.5F}}},
           {2, {{first.adapter, 0}}},
           {17, {third, first}}});
  }
}

TEST_P(LinearTest, AdaptersMayLackModules) {
  Rig rig(GetParam(), spec_of());
  const Mix mix = {{3, {rig.adapter(5, std::array{Module::kQuery})}},
                   {2, {rig.adapter(8, std::array{Module::kKey, Module::kUp})}},
                   {1, {rig.adapter(16)}},
                   {7, {rig.adapter(9, std::array{Module::kValue, Module::kGate, Module::kHead})}},
                   {2, {rig.adapter(3, std::array{Module::kDown})}}};
  for (const Linear linear : kLinears) check(rig, linear, mix);
}

TEST_P(LinearTest, RanksMayDifferBetweenTheModulesAndLayersOfOneAdapter) {
  Rig rig(GetParam(), spec_of());
  std::vector<LoraWeights> weights;
  for (const model::LoraTarget target : {model::LoraTarget{0, Module::kQuery, 3, 1},
                                         {1, Module::kQuery, 20, 0.5F},
                                         {1, Module::kValue, 2, 2},
                                         {1, Module::kGate, 9, 1},
                                         {1, Module::kUp, 33, 0.25F}}) {
    const auto [in, out] = model::shape_of(rig.spec(), target.module);
    weights.push_back({target, random_table(target.lora_rank, in, 0, 0.125, GetParam().dtype, weights.size()),
                       random_table(out, target.lora_rank, 0, 0.25, GetParam().dtype, 99 + weights.size())});
  }
  const Mix mix = {{5, {rig.adapter(weights)}}, {2, {rig.adapter(8)}}};
  for (const Linear linear : kLinears) check(rig, linear, mix);
}

TEST_P(LinearTest, AnAdapterInAnEvictedOnesPagesShowsNoTraceOfIt) {
  Rig rig(GetParam(), spec_of());
  const WeightedAdapter evicted = rig.adapter(24);
  check(rig, Linear::kQkv, {{3, {evicted}}});
  rig.evict(evicted);
  const WeightedAdapter adapter = rig.adapter(5, std::array{Module::kQuery});
  for (const Linear linear : kLinears) check(rig, linear, {{3, {adapter}}});
}

TEST_P(LinearTest, AwkwardWidthsMatch) {
  check_all_linears(spec_of({.hidden = 72, .intermediate = 2304}));
  check_all_linears(spec_of({.hidden = 576, .intermediate = 200, .heads = 9, .kv_heads = 3, .head_dim = 64}));
  check_all_linears(spec_of({.hidden = 4104, .intermediate = 72, .vocab = 50}));
  check_all_linears(spec_of({.hidden = 64, .intermediate = 4360, .vocab = 5003}));
}

TEST_P(LinearTest, BiasesAndLayerNormsMatch) {
  model::ModelSpec spec = spec_of({.hidden = 72, .intermediate = 264});
  spec.has_bias.fill(true);
  spec.norm = model::NormKind::kLayer;
  spec.norm_epsilon = 0.5F;
  check_all_linears(spec);
}

TEST_P(LinearTest, EachActivationMatchesWithAndWithoutAGate) {
  using enum model::Activation;
  for (const model::Activation activation : {kSilu, kGelu, kGeluTanh, kRelu}) {
    for (const bool gated : {true, false}) {
      model::ModelSpec spec = spec_of({.intermediate = 264});
      spec.activation = activation;
      spec.gated_mlp = gated;
      Rig rig(GetParam(), spec);
      check(rig, Linear::kGateUp, {{7, {rig.adapter(5, Linear::kGateUp, 4)}}, {3, {}}});
    }
  }
}

TEST_P(LinearTest, EmbeddingMatchesWithRotaryAndLearnedPositions) {
  model::ModelSpec learned = spec_of({.hidden = 72});
  learned.rope = {};
  learned.max_positions = 515;
  learned.norm = model::NormKind::kLayer;
  for (const model::ModelSpec& spec : {spec_of({.hidden = 576}), learned}) {
    Rig rig(GetParam(), spec);
    for (const auto& sequences : {std::vector<Sequence>{{3, 0, 133}, {0, 0, 1}}, {{0, 1, 7}, {3, 133, 1}}}) {
      rig.embed(rig.batch(sequences));
      EXPECT_TRUE(rig.matches(Buffer::kResidual, GetParam().tolerance()));
      EXPECT_TRUE(rig.matches(Buffer::kHidden, GetParam().tolerance()));
    }
  }
}

TEST_P(LinearTest, ARandomMatrixIsUniformWithinItsAmplitude) {
  Rig rig(GetParam(), spec_of());
  Backend& backend = rig.backend();
  const auto matrix = backend.make_random_matrix(Linear::kHead, 0.25F, 7);
  Grid identity(64, 64);
  for (int row = 0; row < 64; ++row) identity.row(row)[row] = 1;
  rig.write(Buffer::kSelected, identity);
  const Batch batch = batch_of(rig, Linear::kHead, {{64, {}}});
  backend.begin_step(batch);
  backend.linear({0, Linear::kHead, &rig.rows(Buffer::kSelected), matrix.get(), nullptr, StoreLogits{},
                  &rig.rows(Buffer::kLogits)});
  const std::vector<double> weights = rig.read(Buffer::kLogits, 64).values;
  backend.sample(rig.rows(Buffer::kLogits));
  backend.end_step()->wait();

  double sum = 0;
  double sum_of_sizes = 0;
  for (const double weight : weights) {
    ASSERT_LE(std::abs(weight), 0.25);
    sum += weight;
    sum_of_sizes += std::abs(weight);
  }
  EXPECT_NEAR(sum / weights.size(), 0, 0.005);
  EXPECT_NEAR(sum_of_sizes / weights.size(), 0.125, 0.005);
}

TEST_P(LinearTest, AnAdapterWeightIsRefusedOnlyIfItOverflowsTheType) {
  Rig rig(GetParam(), spec_of());
  LoraWeights weights{{0, Module::kOutput, 1, 1}, Grid(1, 64), Grid(64, 1)};
  weights.b.values[63] = std::numeric_limits<float>::max();
  if (GetParam().dtype == DType::kFloat32) {
    EXPECT_NO_THROW(rig.adapter({weights}));
  } else {
    EXPECT_THROW(rig.adapter({weights}), InputError);
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, LinearTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

class CpuLinearTest : public LinearTest {};

TEST_P(CpuLinearTest, OddWidthsMatch) {
  check_all_linears(spec_of({.hidden = 45, .intermediate = 257, .heads = 3, .kv_heads = 1, .head_dim = 10}));
}

// The inputs are in the model's type already, so rounding them loses nothing.
TEST_P(CpuLinearTest, BaseProductsAreSummedInFloat32) {
  Rig rig(GetParam(), spec_of({.hidden = 296, .intermediate = 552}));
  for (const Linear linear : {Linear::kOutput, Linear::kGateUp, Linear::kDown, Linear::kHead}) {
    for (const int rows : {1, 11, 13, 133}) {
      check(rig, linear, {{rows, {}}});
      EXPECT_TRUE(rig.matches(output_of(linear), 2e-5));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, CpuLinearTest, testing::ValuesIn(cpu_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
