// Linear layers on quantized weights, against float64 on the dequantized ones.
#include <fmt/core.h>

#include "tests/kernels/rig.h"
#include "tests/kernels/variant_maker.h"

namespace lorafleet::kernels {
namespace {

using enum Coding;
using model::Linear;
using model::Module;

constexpr std::array kQuantizedLinears = {Linear::kQkv, Linear::kOutput, Linear::kGateUp, Linear::kDown,
                                          Linear::kHead};

// A GPU dequantizes the weights for more than `packed_rows`.
RigOptions all_in(const PartFormat& format, int packed_rows = 64) {
  return {.format_of = [format](Module, int) { return format; }, .tuning = {.packed_rows = packed_rows}};
}

class QuantizedTest : public DeviceTest {
 protected:
  static void check(Rig& rig, Linear linear, const Mix& mix, double tolerance = GetParam().tolerance()) {
    const Batch batch = batch_of(rig, linear, mix);
    SCOPED_TRACE(fmt::format("linear {}, {} rows", static_cast<int>(linear), batch.rows));
    rig.write(input_of(linear), rig.random(input_of(linear), batch.rows));
    rig.write(Buffer::kResidual, rig.random(Buffer::kResidual, batch.rows));
    if (linear == Linear::kQkv) {
      rig.attend(batch, 0);
      EXPECT_TRUE(rig.matches(Buffer::kAttended, GetParam().stored_tolerance()));
    } else {
      rig.linear(batch, 0, linear);
    }
    EXPECT_TRUE(rig.matches(output_of(linear), tolerance));
    EXPECT_TRUE(rig.matches(Buffer::kResidual, tolerance));
  }

  // A decode step, a larger one, and a prefill.
  static void check_formats(std::initializer_list<PartFormat> formats) {
    for (const PartFormat& part : formats) {
      SCOPED_TRACE(fmt::format("coding {} in groups of {}, act-order {}, {} ranks",
                               static_cast<int>(part.format.coding), part.format.group, part.act_order,
                               part.tp_ranks));
      Rig rig(GetParam(), spec_of({.hidden = 72, .intermediate = 328, .vocab = 51}), all_in(part));
      for (const Linear linear : {Linear::kGateUp, Linear::kDown, Linear::kHead}) {
        for (const int rows : {3, 33, 67}) check(rig, linear, {{rows, {}}});
      }
    }
  }
};

TEST_P(QuantizedTest, EachCodingMatchesAtAwkwardRowCounts) {
  for (const Coding coding : {kFp8, kInt8, kInt4, kFp4}) {
    SCOPED_TRACE(static_cast<int>(coding));
    Rig rig(GetParam(), spec_of(), all_in({{coding, 32}}, Tuning().packed_rows));
    for (const Linear linear : kQuantizedLinears) {
      for (const int rows : {1, 2, 7, 9, 33, 133}) check(rig, linear, {{rows, {}}});
    }
    check(rig, Linear::kDown, {{257, {}}});
  }
}

TEST_P(QuantizedTest, GroupsOfAnyMultipleOfEightOrAWholeRowMatch) {
  check_formats({{{kInt4, 0}},
                 {{kInt4, 8}},
                 {{kInt4, 24}},
                 {{kInt4, 64}},
                 {{kInt4, 128}},
                 {{kInt8, 0}},
                 {{kInt8, 16}},
                 {{kInt8, 96}},
                 {{kFp8, 0}},
                 {{kFp8, 40}},
                 {{kFp8, 128}}});
}

TEST_P(QuantizedTest, ActOrderMatches) {
  check_formats({{{kInt4, 32}, true}, {{kInt4, 8}, true}, {{kInt8, 128}, true}});
}

TEST_P(QuantizedTest, ARanksSliceMatchesEvenWhereActOrderMakesItsGroupsUneven) {
  check_formats({{{kInt4, 8}, false, 2},
                 {{kFp8, 0}, false, 2},
                 {{kInt4, 64}, true, 2},
                 {{kInt4, 16}, true, 4},
                 {{kInt8, 128}, true, 3}});
}

TEST_P(QuantizedTest, EachPartHasItsOwnFormatAndAdaptersAddToAll) {
  const std::array<PartFormat, 4> formats = {{{{kInt4, 32}, true}, {}, {{kFp8, 0}}, {{kInt8, 16}, true}}};
  model::ModelSpec spec = spec_of({.hidden = 72, .intermediate = 264, .head_dim = 24});
  spec.has_bias.fill(true);
  for (const int turn : {0, 1, 3}) {
    Rig rig(GetParam(), spec,
            {.format_of = [&](Module module, int) { return formats[(turn + place_of(module)) % 4]; }});
    const WeightedAdapter low = rig.adapter(5);
    const WeightedAdapter high = rig.adapter(24);
    for (const Linear linear : kQuantizedLinears) {
      check(rig, linear, {{1, {low}}, {2, {}}, {4, {high, {low.adapter, -0.5F}}}});
      check(rig, linear, {{70, {high}}, {1, {}}});
    }
  }
}

TEST_P(QuantizedTest, DoraAndReplacedWeightsMatch) {
  Rig rig(GetParam(), spec_of({.hidden = 72}), all_in({{kInt4, 32}, true}));
  Mix mix = {{2, {}}};
  for (const Variant variant : {Variant::kDora, Variant::kWeights, Variant::kLoraBias})
    mix.push_back({3, {rig.variant(make_variant(rig.spec(), GetParam().dtype, variant))}});
  // Gains and LoRAs are folded into weights, which are then rounded to the model's type.
  for (const Linear linear : kQuantizedLinears) check(rig, linear, mix, GetParam().stored_tolerance());
}

TEST_P(QuantizedTest, ManyInputsAndManyOutputsMatch) {
  for (const PartFormat& part :
       {PartFormat{{kInt4, 128}}, PartFormat{{kFp8, 128}}, PartFormat{{kInt4, 64}, true}}) {
    RigOptions options = all_in(part);
    // On a GPU, the head is then dequantized in two stretches.
    options.limits.max_rows = options.limits.max_logit_rows = 72;
    Rig wide(GetParam(), spec_of({.hidden = 72, .intermediate = 4360}), options);
    for (const int rows : {1, 11}) check(wide, Linear::kDown, {{rows, {}}});
    Rig high(GetParam(), spec_of({.vocab = 5003}), options);
    for (const int rows : {1, 65}) check(high, Linear::kHead, {{rows, {}}});
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, QuantizedTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
