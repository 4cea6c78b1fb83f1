// Whole steps of a small decoder: their values, their replays, and what one row may do to another.
#include <cmath>

#include "tests/kernels/reference_sampling.h"
#include "tests/kernels/rig.h"

namespace lorafleet::kernels {
namespace {

// A prefill, then steps of one size whose mix of adapters changes, which a recording must follow.
std::vector<Batch> changing_steps(Rig& rig) {
  const WeightedAdapter a = rig.adapter(5);
  const WeightedAdapter b = rig.adapter(24);
  const WeightedAdapter c = rig.adapter(8, std::array{model::Module::kQuery, model::Module::kDown}, 0.5F);
  return {rig.batch({{0, 0, 33, {a}, 3}, {1, 0, 7, {}, 1}, {2, 0, 15, {b}, 0}, {3, 0, 1, {a, c}, 1}}),
          rig.batch({{0, 33, 1, {a}, 1}, {1, 7, 1, {}, 1}, {2, 15, 1, {b}, 1}}),
          rig.batch({{2, 16, 1, {b}, 1}, {3, 1, 1, {a, c}, 1}, {0, 34, 1, {a}, 1}}),
          rig.batch({{1, 8, 1, {}, 1}, {4, 0, 2, {}, 1}}),
          rig.batch({{5, 0, 2, {c}, 0}, {2, 17, 1, {b}, 0}}),
          rig.batch({{6, 0, 290, {b}, 1}, {0, 35, 1, {a}, 1}}),
          rig.batch({{6, 290, 1, {b}, 1}, {2, 18, 1, {b}, 1}, {5, 2, 1, {c}, 1}})};
}

struct Outputs {
  std::vector<Grid> hidden;
  std::vector<std::vector<model::ScoredToken>> tokens;
  bool operator==(const Outputs&) const = default;
};

Outputs run_changing_steps(const Device& device, Launch launch, const RigOptions& options = {}) {
  Rig rig(device, spec_of({.hidden = 72, .intermediate = 264}), options);
  Outputs outputs;
  for (const Batch& batch : changing_steps(rig)) {
    outputs.tokens.push_back(rig.launch_decoder(batch, launch)->wait());
    outputs.hidden.push_back(rig.read(Buffer::kHidden, batch.rows));
  }
  return outputs;
}

// Turns a batch's logit rows into draws.
Batch sampled(Batch batch) {
  for (SlotOpening& opening : batch.openings) {
    opening.tokens.resize(9);
    opening.prompt_length = 9;
    opening.sampling.seed = opening.slot;
    opening.sampling.frequency_penalty = 1;
  }
  for (LogitRow& row : batch.logit_rows) row.use = LogitUse::kSample;
  return batch;
}

std::vector<Batch> generating_steps(Rig& rig) {
  const WeightedAdapter adapter = rig.adapter(8);
  std::vector<Batch> steps = {sampled(rig.batch({{0, 0, 9, {adapter}, 1}, {1, 0, 9, {}, 1}}))};
  for (int position = 9; position < 20; ++position) {
    steps.push_back(sampled(rig.batch({{0, position, 1, {adapter}, 1}, {1, position, 1, {}, 1}})));
  }
  return steps;
}

class StepTest : public DeviceTest {
 protected:
  // The errors of a dozen operations add up, as a random walk.
  static double tolerance() { return 4 * GetParam().stored_tolerance(); }

  static void check(Rig& rig, const Batch& batch) {
    const auto tokens = rig.decode(batch, Launch::kThroughRunLayers);
    EXPECT_TRUE(rig.matches(Buffer::kHidden, tolerance()));
    ASSERT_EQ(tokens.size(), batch.logit_rows.size());
    const Grid& logits = rig.expected(Buffer::kLogits);
    for (int row = 0; row < logits.rows; ++row) {
      ASSERT_NE(tokens[row].token, model::kNoToken);
      const auto expected = expected_score({logits.row(row), logits.row(row + 1)}, tokens[row].token, 1);
      EXPECT_NEAR(tokens[row].logprob, expected.logprob, 2 * tolerance());
      EXPECT_NEAR(tokens[row].top.at(0).value, expected.top[0].value, 2 * tolerance());
    }
  }
};

TEST_P(StepTest, TheDecoderMatchesWhileTheMixChanges) {
  Rig rig(GetParam(), spec_of({.hidden = 72, .intermediate = 264}));
  for (const Batch& batch : changing_steps(rig)) check(rig, batch);
}

TEST_P(StepTest, ADecodeRowReadsTheTokenDrawnBeforeIt) {
  Rig rig(GetParam(), spec_of());
  for (const Batch& batch : generating_steps(rig)) check(rig, batch);
}

TEST_P(StepTest, AReplayEqualsTheDirectLaunch) {
  EXPECT_TRUE(run_changing_steps(GetParam(), Launch::kThroughRunLayers) ==
              run_changing_steps(GetParam(), Launch::kDirect));
}

TEST_P(StepTest, TheSameStepsGiveTheSameBits) {
  EXPECT_TRUE(run_changing_steps(GetParam(), Launch::kThroughRunLayers) ==
              run_changing_steps(GetParam(), Launch::kThroughRunLayers));
}

TEST_P(StepTest, TwoStepsInFlightDrawWhatOneAtATimeDraws) {
  Rig patient(GetParam(), spec_of());
  std::vector<std::vector<model::ScoredToken>> expected;
  for (const Batch& batch : generating_steps(patient)) {
    expected.push_back(patient.launch_decoder(batch, Launch::kThroughRunLayers)->wait());
  }
  Rig eager(GetParam(), spec_of());
  std::vector<std::vector<model::ScoredToken>> actual;
  std::unique_ptr<PendingStep> earlier;
  for (const Batch& batch : generating_steps(eager)) {
    auto later = eager.launch_decoder(batch, Launch::kThroughRunLayers);
    if (earlier) actual.push_back(earlier->wait());
    earlier = std::move(later);
  }
  actual.push_back(earlier->wait());
  EXPECT_TRUE(actual == expected);
}

TEST_P(StepTest, AnAdapterThatOverflowsSpoilsOnlyItsOwnRows) {
  const auto run_with = [](float strength) {
    Rig rig(GetParam(), spec_of());
    const WeightedAdapter sound = rig.adapter(8);
    const WeightedAdapter wild = rig.adapter(5, model::Linear::kQkv, strength);
    rig.launch_decoder(rig.batch({{0, 0, 3, {sound}}, {1, 0, 5, {wild}}, {2, 0, 3}}),
                       Launch::kThroughRunLayers)
        ->wait();
    const Batch batch = rig.batch({{0, 3, 1, {sound}, 1}, {1, 5, 1, {wild}, 1}, {2, 3, 1, {}, 1}});
    return rig.launch_decoder(batch, Launch::kThroughRunLayers)->wait();
  };
  const auto calm = run_with(1);
  const auto overflowed = run_with(1e38F);
  EXPECT_NE(calm.at(1).token, model::kNoToken);
  EXPECT_EQ(overflowed.at(1).token, model::kNoToken);
  EXPECT_TRUE(overflowed.at(0) == calm.at(0));
  EXPECT_TRUE(overflowed.at(2) == calm.at(2));
}

TEST_P(StepTest, TheDeviceReportsItsMemory) {
  Rig rig(GetParam(), spec_of());
  const DeviceMemory memory = rig.backend().memory();
  EXPECT_GT(memory.free_bytes, 0U);
  EXPECT_LT(memory.free_bytes, memory.total_bytes);
}

INSTANTIATE_TEST_SUITE_P(Kernels, StepTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

class CpuStepTest : public DeviceTest {};

TEST_P(CpuStepTest, TheNumberOfThreadsChangesNoBit) {
  EXPECT_TRUE(run_changing_steps(GetParam(), Launch::kDirect, {.threads = 1}) ==
              run_changing_steps(GetParam(), Launch::kDirect, {.threads = 7}));
}

TEST_P(CpuStepTest, NeitherItsBatchNorItsChunksChangeABitOfARow) {
  constexpr int kLength = 300;
  model::ModelSpec spec = spec_of({.hidden = 72, .intermediate = 264});
  set_windows(spec, {0, 21});
  Rig rig(GetParam(), spec);
  const WeightedAdapter adapter = rig.adapter(9);
  const Batch together = rig.batch({{0, 0, kLength, {adapter}}, {1, 0, 7, {rig.adapter(24)}}});
  rig.launch_decoder(together, Launch::kDirect)->wait();
  const Grid expected = rig.read(Buffer::kHidden, kLength);
  for (int position = 0; position < kLength; ++position) {
    Batch alone = rig.batch({{0, position, 1, {adapter}}});
    if (position == 0) alone.openings[0] = together.openings[0];
    rig.launch_decoder(alone, Launch::kDirect)->wait();
    ASSERT_TRUE(rig.read(Buffer::kHidden, 1) == expected.slice(position, 1)) << "position " << position;
  }
}

TEST_P(CpuStepTest, TheDeviceNameTellsTheInstructionSet) {
  const std::string name = Rig(GetParam(), spec_of()).backend().device_name();
  EXPECT_TRUE(name.ends_with(", 2 threads)")) << name;
  const bool is_fallback = name.starts_with("CPU (SCALAR") || name.starts_with("CPU (EMU128");
  if (GetParam().processor == Processor::kCpuFallback) {
    EXPECT_TRUE(is_fallback) << name;
  } else if (GetParam().processor == Processor::kCpuAvx2) {
    EXPECT_EQ(name, "CPU (AVX2, 2 threads)");
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, CpuStepTest, testing::ValuesIn(cpu_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
