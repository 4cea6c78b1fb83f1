// The router, the shared expert and the experts with their adapters, against float64.
#include <fmt/core.h>

#include <cmath>

#include "tests/kernels/rig.h"
#include "tests/kernels/variant_maker.h"

namespace lorafleet::kernels {
namespace {

using enum Coding;
using model::Linear;
using model::Module;
using model::Scoring;

constexpr std::array kOfExperts = {Module::kExpertGate, Module::kExpertUp, Module::kExpertDown};

model::ModelSpec with(model::Experts experts, int hidden = 72) {
  model::ModelSpec spec = spec_of({.hidden = hidden});
  set_experts(spec, experts, {true, true});
  return spec;
}

model::ModelSpec like_mixtral() {
  return with({.count = 5, .active = 2, .intermediate = 40, .normalize = true});
}

model::ModelSpec like_deepseek() {
  return with({.count = 12,
               .active = 3,
               .intermediate = 24,
               .shared_intermediate = 56,
               .scoring = Scoring::kSigmoid,
               .groups = 4,
               .active_groups = 2,
               .normalize = true,
               .scale = 2.5F});
}

class ExpertsTest : public DeviceTest {
 protected:
  static void check(Rig& rig, const Mix& mix, double tolerance = GetParam().tolerance()) {
    const Batch batch = batch_of(rig, Linear::kRouter, mix);
    SCOPED_TRACE(fmt::format("{} experts, {} rows in {} segments", rig.spec().experts.count, batch.rows,
                             batch.segments.size()));
    rig.write(Buffer::kHidden, rig.clearly_routed(batch, 1, 2 * tolerance));
    check_written(rig, batch, tolerance);
  }

  // The residual is small, so that it hides no error of the experts.
  static void check_written(Rig& rig, const Batch& batch, double tolerance) {
    rig.write(Buffer::kResidual, random_table(batch.rows, rig.spec().hidden, 0, 0.01, GetParam().dtype, 1));
    rig.half_layer(batch, 1, Half::kMlp);
    EXPECT_TRUE(rig.matches(Buffer::kResidual, tolerance));
    EXPECT_TRUE(rig.matches(Buffer::kHidden, tolerance));
  }
};

TEST_P(ExpertsTest, BaseMatchesAtAwkwardRowCounts) {
  for (const model::ModelSpec& spec : {like_mixtral(), like_deepseek()}) {
    Rig rig(GetParam(), spec);
    for (const int rows : {1, 3, 7, 33, 133, 301}) check(rig, {{rows, {}}});
  }
}

TEST_P(ExpertsTest, EachWayOfRoutingMatches) {
  for (const model::Experts& experts : std::initializer_list<model::Experts>{
           {.count = 1, .active = 1},
           {.count = 3, .active = 3, .scale = 2},
           {.count = 128, .active = 8, .normalize = true},
           {.count = 160, .active = 6, .groups = 8, .active_groups = 3, .scale = 16},
           {.count = 6, .active = 2, .groups = 6, .active_groups = 2},
           {.count = 7, .active = 2, .scoring = Scoring::kSigmoid},
           {.count = 384,
            .active = 8,
            .scoring = Scoring::kSigmoid,
            .groups = 8,
            .active_groups = 4,
            .normalize = true}}) {
    model::ModelSpec spec = with(experts, 32);
    spec.experts.intermediate = 16;
    Rig rig(GetParam(), spec);
    check(rig, {{7, {}}, {2, {rig.adapter(3, Linear::kRouter)}}});
  }
}

TEST_P(ExpertsTest, OfEqualScoresTheLowerExpertsWinAndTakeEveryRow) {
  Rig rig(GetParam(), with({.count = 12, .active = 4, .intermediate = 16, .groups = 4, .active_groups = 2}),
          {.router_deviation = 0});
  for (const int rows : {5, 133}) {
    rig.write(Buffer::kHidden, rig.random(Buffer::kHidden, rows));
    check_written(rig, batch_of(rig, Linear::kRouter, {{rows, {}}}), GetParam().tolerance());
  }
}

TEST_P(ExpertsTest, MixedRanksAndStacksShareABatchWithTheBase) {
  Rig rig(GetParam(), with({.count = 3, .active = 2, .intermediate = 264, .normalize = true}),
          {.pool_mib = 24});
  const auto of_rank = [&](int lora_rank, float strength = 1) {
    return rig.adapter(lora_rank, kOfExperts, strength);
  };
  const WeightedAdapter five = of_rank(5);
  check(rig, {{1, {of_rank(1)}},
              {3, {five}},
              {2, {}},
              {7, {of_rank(8, -0.75F), five, rig.adapter(9)}},
              {33, {of_rank(24)}},
              {2, {of_rank(256)}},
              {1, {{five.adapter, 0}}}});
  check(rig, {{230, {five}}, {40, {}}, {1, {rig.adapter(3, Linear::kQkv)}}});
}

TEST_P(ExpertsTest, EveryRowHasItsOwnAdapter) {
  Rig rig(GetParam(), like_mixtral(), {.pool_mib = 32});
  Mix mix;
  for (int row = 0; row < 33; ++row) mix.push_back({1, {rig.adapter(1 + row % 11, kOfExperts)}});
  check(rig, mix);
}

TEST_P(ExpertsTest, AnAdapterMayChangeOnlySomeExpertsEachAtItsOwnRank) {
  Rig rig(GetParam(), like_mixtral());
  std::vector<LoraWeights> weights;
  for (const model::LoraTarget target : {model::LoraTarget{0, Module::kExpertUp, 40, 1, 3},
                                         {1, Module::kExpertGate, 3, 2, 0},
                                         {1, Module::kExpertUp, 17, 0.5F, 4},
                                         {1, Module::kExpertDown, 9, 1, 2}}) {
    const auto [in, out] = model::shape_of(rig.spec(), target.module);
    weights.push_back({target, random_table(target.lora_rank, in, 0, 0.125, GetParam().dtype, weights.size()),
                       random_table(out, target.lora_rank, 0, 0.25, GetParam().dtype, 99 + weights.size())});
  }
  check(rig, {{19, {rig.adapter(weights)}}, {2, {rig.adapter(8, Linear::kExpertDown)}}});
}

TEST_P(ExpertsTest, AnAdapterOnEachModuleMovesTheOutputFarBeyondTheTolerance) {
  Rig rig(GetParam(), like_deepseek(), {.pool_mib = 16});
  const Grid in = rig.random(Buffer::kHidden, 7);
  const auto output_with = [&](const std::vector<WeightedAdapter>& adapters) {
    rig.write(Buffer::kHidden, in);
    rig.write(Buffer::kResidual, Grid(7, rig.spec().hidden));
    rig.half_layer(batch_of(rig, Linear::kRouter, {{7, adapters}}), 1, Half::kMlp);
    return rig.read(Buffer::kResidual, 7);
  };
  const Grid base = output_with({});
  for (const Module module : {Module::kRouter, Module::kSharedGate, Module::kSharedUp, Module::kSharedDown,
                              Module::kExpertGate, Module::kExpertUp, Module::kExpertDown}) {
    EXPECT_NE(difference(output_with({rig.adapter(5, std::array{module})}), base, 5 * GetParam().tolerance()),
              "");
  }
}

TEST_P(ExpertsTest, TheRouterAndTheSharedExpertTakeEveryVariant) {
  Rig rig(GetParam(), like_deepseek(), {.pool_mib = 24});
  Mix mix = {{2, {}}, {3, {rig.adapter(5)}}};
  for (const Variant variant : {Variant::kLoraBias, Variant::kDora, Variant::kNorms, Variant::kWeights})
    mix.push_back({3, {rig.variant(make_variant(rig.spec(), GetParam().dtype, variant))}});
  // Gains and LoRAs are folded into weights, which are then rounded to the model's type.
  check(rig, mix, GetParam().stored_tolerance());
  mix[1].first = 260;
  check(rig, mix, GetParam().stored_tolerance());
}

TEST_P(ExpertsTest, EachExpertsModulesHaveFormatsOfTheirOwn) {
  const std::array<PartFormat, 7> formats = {{{{kInt4, 32}},
                                              {{kFp8, 0}},
                                              {{kInt4, 8}, true},
                                              {},
                                              {{kInt8, 16}},
                                              {{kInt4, 32}, true, 2},
                                              {{kFp8, 64}}}};
  RigOptions options = {.format_of = [&](Module module, int expert) {
    const int first =
        module == Module::kExpertGate || module == Module::kExpertUp || module == Module::kExpertDown
            ? place_of(Module::kExpertGate)
            : 0;
    return formats[(3 * expert + place_of(module) - first) % formats.size()];
  }};
  // On a GPU, the inputs in act-order are then multiplied in several rounds.
  options.limits.max_rows = 136;
  Rig rig(GetParam(), with({.count = 20, .active = 6, .intermediate = 40, .shared_intermediate = 40}),
          options);
  const WeightedAdapter adapter = rig.adapter(5, kOfExperts);
  for (const int rows : {1, 33, 130}) check(rig, {{rows, {}}, {3, {adapter}}});
}

TEST_P(ExpertsTest, WideExpertsAndOtherActivationsMatch) {
  model::ModelSpec spec = with({.count = 2, .active = 1, .intermediate = 2312});
  spec.activation = model::Activation::kGeluTanh;
  for (const model::ModelSpec& wide : {spec, with({.count = 2, .active = 2, .intermediate = 24}, 2312)}) {
    Rig rig(GetParam(), wide);
    check(rig, {{2, {rig.adapter(9, kOfExperts)}}, {1, {}}});
  }
}

TEST_P(ExpertsTest, ARowOfNanSpoilsOnlyItself) {
  Rig rig(GetParam(), like_deepseek());
  const Batch batch = batch_of(rig, Linear::kRouter, {{3, {}}});
  const Grid in = rig.clearly_routed(batch, 1, 2 * GetParam().tolerance());
  std::vector<float> spoilt = in.floats();
  spoilt.back() = std::nanf("");
  rig.write(Buffer::kHidden, in);
  rig.backend().write_rows(rig.rows(Buffer::kHidden), spoilt);
  rig.write(Buffer::kResidual, Grid(3, rig.spec().hidden));
  rig.half_layer(batch, 1, Half::kMlp);
  EXPECT_EQ(difference(rig.read(Buffer::kHidden, 2), rig.expected(Buffer::kHidden).slice(0, 2),
                       GetParam().tolerance()),
            "");
  EXPECT_TRUE(std::isnan(rig.read(Buffer::kHidden, 3).row(2)[0]));
}

INSTANTIATE_TEST_SUITE_P(Kernels, ExpertsTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
