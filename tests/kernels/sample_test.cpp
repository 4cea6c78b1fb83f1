// Every sampling setting against float64, token for token, and the distribution of the draw.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/random.h"
#include "tests/kernels/reference_sampling.h"
#include "tests/kernels/rig.h"

namespace lorafleet::kernels {
namespace {

using model::Sampling;
using model::ScoredToken;
using model::Token;

constexpr int kRows = 133;
constexpr int kVocab = 1003;
constexpr int kPromptLength = 12;
constexpr int kGenerated = 20;
constexpr int kLength = kPromptLength + kGenerated;
// These tokens have raised logits, and make up the slots' histories.
constexpr int kFavourites = 24;

Token favourite(int index) { return index * 41 + 3; }

Grid random_logits(int rows, int vocab = kVocab, double mean = 0) {
  Grid logits = random_table(rows, vocab, mean, 1.5, DType::kFloat32, 1);
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < kFavourites; ++i) {
      double& logit = logits.row(row)[favourite(i)];
      logit = static_cast<float>(logit + 4);
    }
  }
  return logits;
}

std::span<const double> row_of(const Grid& logits, int row) { return {logits.row(row), logits.row(row + 1)}; }

// A slot a row, each with its own seed and history.
std::vector<SlotOpening> slots_with(const Sampling& sampling, int count = kRows) {
  std::vector<SlotOpening> slots;
  for (int slot = 0; slot < count; ++slot) {
    SlotOpening& opening = slots.emplace_back(SlotOpening{slot, {}, kPromptLength, false, sampling});
    opening.sampling.seed += slot;
    for (int i = 0; i < kLength; ++i)
      opening.tokens.push_back(favourite(scramble(slot * kLength + i) % kFavourites));
  }
  return slots;
}

// A step of one row a slot, which samples `logits` and computes nothing.
std::vector<ScoredToken> run_rows(Rig& rig, const std::vector<SlotOpening>& openings, const Grid& logits,
                                  LogitUse use = LogitUse::kSample,
                                  const std::vector<TokenMask>& masks = {}) {
  Batch batch{.openings = openings, .rows = logits.rows};
  if (!masks.empty()) batch.masks = [&masks] { return masks; };
  for (int slot = 0; slot < logits.rows; ++slot) {
    for (int index = 0; index * 16 < kLength; ++index)
      batch.page_changes.push_back({slot, index, 2 * slot + index});
    batch.runs.push_back({slot, kLength - 1, 1});
    batch.logit_rows.push_back({slot, slot, kLength - 1, use});
  }
  batch.segments = batch.logit_segments = {{0, logits.rows}};
  rig.write(Buffer::kLogits, logits);
  rig.backend().begin_step(batch);
  rig.backend().sample(rig.rows(Buffer::kLogits));
  return rig.backend().end_step()->wait();
}

std::vector<Token> tokens_of(const std::vector<ScoredToken>& scored) {
  std::vector<Token> tokens(scored.size());
  std::ranges::transform(scored, tokens.begin(), &ScoredToken::token);
  return tokens;
}

std::vector<Token> expected_tokens(const std::vector<SlotOpening>& slots, const Grid& logits) {
  std::vector<Token> tokens(slots.size());
  for (const SlotOpening& slot : slots) tokens[slot.slot] = expected_token(slot, row_of(logits, slot.slot));
  return tokens;
}

void expect_scores(const ScoredToken& actual, const ScoredToken& expected) {
  EXPECT_EQ(actual.token, expected.token);
  EXPECT_NEAR(actual.logprob, expected.logprob, 2e-5);
  ASSERT_EQ(actual.top.size(), expected.top.size());
  for (size_t i = 0; i < expected.top.size(); ++i) {
    EXPECT_EQ(actual.top[i].token, expected.top[i].token);
    EXPECT_NEAR(actual.top[i].value, expected.top[i].value, 2e-5);
  }
}

std::vector<Token> all_favourites() {
  std::vector<Token> tokens(kFavourites);
  for (int i = 0; i < kFavourites; ++i) tokens[i] = favourite(i);
  return tokens;
}

Sampling every_setting() {
  return {.temperature = 1.3F,
          .top_p = 0.8F,
          .top_k = 12,
          .min_p = 0.05F,
          .presence_penalty = 0.4F,
          .frequency_penalty = 0.3F,
          .repetition_penalty = 1.2F,
          .seed = uint64_t{5} << 40,
          .choice = 2,
          .min_tokens = 100,
          .top_logprobs = 3,
          .logit_bias = {{favourite(0), 2}, {favourite(1), 3}, {0, 6}},
          .stop_tokens = {favourite(1), favourite(2)}};
}

class SampleTest : public DeviceTest {
 protected:
  static Rig make_rig(int vocab = kVocab) { return {GetParam(), spec_of({.vocab = vocab})}; }

  // The settings draw what the reference draws, and that is not what `plain` would.
  static void check(const Sampling& sampling, const Grid& logits = random_logits(kRows),
                    const Sampling& plain = {}) {
    Rig rig = make_rig(logits.cols);
    const auto slots = slots_with(sampling, logits.rows);
    const std::vector<Token> expected = expected_tokens(slots, logits);
    EXPECT_EQ(tokens_of(run_rows(rig, slots, logits)), expected);
    EXPECT_NE(expected, expected_tokens(slots_with(plain, logits.rows), logits));
  }
};

TEST_P(SampleTest, GreedyTakesTheHighestAndOfEqualsTheLowestId) {
  Grid logits = random_logits(kRows);
  for (const Token token : {700, 701, kVocab - 1}) logits.row(0)[token] = 50;
  logits.row(1)[kVocab - 1] = 50;
  logits.row(2)[0] = 50;
  check({.temperature = 0}, logits);
}

TEST_P(SampleTest, SeedAndChoiceDecideTheDraw) {
  check({.seed = uint64_t{1} << 50});
  check({.choice = 3});
}

TEST_P(SampleTest, TemperatureApplies) {
  for (const float temperature : {1e-6F, 0.3F, 2.0F}) check({.temperature = temperature});
}

TEST_P(SampleTest, TopKApplies) {
  for (const int top_k : {1, 2, 40, 500}) check({.top_k = top_k});
  check({.temperature = 2, .top_k = kVocab + 5});
}

TEST_P(SampleTest, TopKKeepsTheEqualsOfItsLastToken) {
  Grid logits = random_logits(kRows);
  for (double& logit : logits.values) logit = std::round(logit / 2);
  check({.top_k = 2}, logits);
}

TEST_P(SampleTest, TopPApplies) {
  for (const float top_p : {1e-6F, 0.3F, 0.9F}) check({.top_p = top_p});
}

TEST_P(SampleTest, MinPApplies) {
  for (const float min_p : {0.01F, 0.3F, 1.0F}) check({.min_p = min_p});
}

TEST_P(SampleTest, EachPenaltyApplies) {
  check({.presence_penalty = 1.5F});
  check({.frequency_penalty = 0.8F});
  check({.presence_penalty = -1, .frequency_penalty = -0.5F});
  check({.repetition_penalty = 1.4F});
  check({.repetition_penalty = 1.4F}, random_logits(kRows, kVocab, -12));
  check({.temperature = 0, .frequency_penalty = 1}, random_logits(kRows), {.temperature = 0});
}

TEST_P(SampleTest, AMaskBarsTokensBeforeTheCutOffsAndLeavesLogProbabilities) {
  Rig rig = make_rig();
  const Grid logits = random_logits(kRows);
  Grid barred = logits;
  std::vector<std::vector<uint32_t>> words(kRows);
  for (int row = 0; row < kRows; ++row) {
    if (row % 3 == 0) continue;
    // Some masks are shorter than the vocabulary, and some longer.
    for (int word = 0; word < 20 + row % 16; ++word) words[row].push_back(scramble(row * 64 + word));
    for (Token token = 0; token < kVocab; ++token) {
      if (token / 32 >= std::ssize(words[row]) || (words[row][token / 32] >> token % 32 & 1) == 0)
        barred.row(row)[token] = -std::numeric_limits<double>::infinity();
    }
  }
  for (const Sampling& sampling : {Sampling{.temperature = 0, .top_logprobs = 3}, every_setting()}) {
    const auto slots = slots_with(sampling);
    const std::vector<Token> expected = expected_tokens(slots, barred);
    const auto drawn = run_rows(rig, slots, logits, LogitUse::kSample, {words.begin(), words.end()});
    for (int row = 0; row < kRows; ++row)
      expect_scores(drawn[row], expected_score(row_of(logits, row), expected[row], 3));
    EXPECT_NE(expected, expected_tokens(slots, logits));
  }
}

TEST_P(SampleTest, AMaskThatAllowsOnlyAStopTokenOverrulesMinTokens) {
  Rig rig = make_rig();
  const std::vector<uint32_t> words = {0, 1U << favourite(1) % 32};
  const auto drawn =
      run_rows(rig, slots_with(every_setting(), 1), random_logits(1), LogitUse::kSample, {words});
  EXPECT_EQ(drawn[0].token, favourite(1));
}

TEST_P(SampleTest, LogitBiasApplies) {
  check({.logit_bias = {{0, 7}, {kVocab - 1, 7}, {favourite(0), -100}}});
  Sampling on_all;
  for (Token token = 0; token < kVocab; ++token)
    on_all.logit_bias.push_back({token, static_cast<float>(token % 7)});
  check(on_all);
}

TEST_P(SampleTest, MinTokensBarsStopTokensUntilItIsReached) {
  const Sampling barred{.min_tokens = kGenerated + 1, .stop_tokens = all_favourites()};
  const Sampling reached{.min_tokens = kGenerated, .stop_tokens = all_favourites()};
  check(barred, random_logits(kRows), reached);
  check(reached, random_logits(kRows), barred);
}

TEST_P(SampleTest, AllSettingsApplyInTheirOrder) {
  check(every_setting());
  check(every_setting(), random_logits(5, 151937));
}

TEST_P(SampleTest, RowsOfOneStepKeepTheirOwnSettings) {
  Rig rig = make_rig();
  const Grid logits = random_logits(kRows);
  const std::array kinds = {every_setting(), Sampling{.temperature = 0}, Sampling{.top_p = 0.5F}, Sampling{}};
  // The second round reopens each slot with another kind.
  for (int round = 0; round < 2; ++round) {
    auto slots = slots_with({});
    for (SlotOpening& slot : slots) slot.sampling = kinds[(slot.slot + round) % kinds.size()];
    EXPECT_EQ(tokens_of(run_rows(rig, slots, logits)), expected_tokens(slots, logits));
  }
}

TEST_P(SampleTest, LogProbabilitiesAreTheModelsOwn) {
  for (const int vocab : {kVocab, 50257}) {
    Rig rig = make_rig(vocab);
    Grid logits = random_logits(4, vocab, 30);
    for (const Token token : {900, 17, 18}) logits.row(3)[token] = 40;
    auto slots = slots_with(every_setting(), logits.rows);
    const std::array top_counts = {0, 1, model::kMaxTopLogprobs, 2};
    for (SlotOpening& slot : slots) slot.sampling.top_logprobs = top_counts[slot.slot];
    const auto scored = run_rows(rig, slots, logits);
    const auto tokens = expected_tokens(slots, logits);
    for (int row = 0; row < logits.rows; ++row) {
      expect_scores(scored.at(row), expected_score(row_of(logits, row), tokens[row], top_counts[row]));
    }
  }
}

TEST_P(SampleTest, OnlyAllowedTokensAreDrawnAndNoBarredSequenceIsCompleted) {
  Rig rig = make_rig();
  const Grid logits = random_logits(24);
  const auto free_tokens = tokens_of(run_rows(rig, slots_with({}, logits.rows), logits));
  auto slots = slots_with({}, logits.rows);
  for (SlotOpening& slot : slots) {
    // Its last 0, 1 or 20 tokens and then the free draw are barred. With 21, the start lies in the prompt.
    const int start = std::array{0, 1, kGenerated, kGenerated + 1}[slot.slot % 4];
    std::vector<Token>& barred = slot.sampling.barred_sequences = {1, 2, model::kNoToken};
    barred.insert(barred.end(), slot.tokens.end() - start, slot.tokens.end());
    barred.insert(barred.end(), {free_tokens[slot.slot], model::kNoToken});
    if (slot.slot >= 16) slot.sampling.allowed_tokens = {5, 6, 1002, free_tokens[slot.slot]};
  }
  const auto tokens = tokens_of(run_rows(rig, slots, logits));
  EXPECT_EQ(tokens, expected_tokens(slots, logits));
  for (int row = 0; row < logits.rows; ++row) EXPECT_EQ(tokens[row] == free_tokens[row], row % 4 == 3) << row;
}

TEST_P(SampleTest, ProcessedLogProbabilitiesAreThoseOfTheDraw) {
  Rig rig = make_rig();
  const Grid logits = random_logits(4);
  auto slots = slots_with(every_setting(), logits.rows);
  slots[1].sampling = {.temperature = 0.7F, .top_k = 3};
  slots[2].sampling = {.temperature = 1.5F, .allowed_tokens = {4, 900}};
  slots[3].sampling = {};
  for (SlotOpening& slot : slots) {
    slot.sampling.top_logprobs = 5;
    slot.sampling.processed_logprobs = true;
  }
  const auto scored = run_rows(rig, slots, logits);
  for (int row = 0; row < logits.rows; ++row) {
    std::vector<double> values = expected_chances(slots[row], row_of(logits, row));
    const auto possible =
        static_cast<int>(std::ranges::count_if(values, [](double chance) { return chance > 0; }));
    for (double& value : values) value = std::log(value);
    expect_scores(scored.at(row), expected_score(values, expected_token(slots[row], row_of(logits, row)),
                                                 std::min(possible, 5)));
  }
}

TEST_P(SampleTest, ScoringReportsTheTokenThatADrawStored) {
  Rig rig = make_rig();
  const Grid logits = random_logits(7);
  const auto drawn = tokens_of(run_rows(rig, slots_with({.top_logprobs = 2}, logits.rows), logits));
  const Grid others = random_table(logits.rows, kVocab, 0, 2, DType::kFloat32, 2);
  const auto scored = run_rows(rig, {}, others, LogitUse::kScore);
  for (int row = 0; row < logits.rows; ++row) {
    expect_scores(scored.at(row), expected_score(row_of(others, row), drawn.at(row), 2));
    const double least = others.row(row)[drawn.at(row)];
    EXPECT_EQ(scored.at(row).rank,
              std::ranges::count_if(row_of(others, row), [&](double logit) { return logit >= least; }));
  }
}

TEST_P(SampleTest, ARowThatIsNotFiniteReportsNoTokenAndStoresZero) {
  Rig rig = make_rig();
  const Grid sound = random_logits(4);
  Grid logits = sound;
  logits.row(0)[kVocab - 1] = std::nan("");
  logits.row(1)[5] = std::numeric_limits<double>::infinity();
  logits.row(2)[500] = -std::numeric_limits<double>::infinity();
  const auto slots = slots_with({}, logits.rows);
  const Token last = expected_tokens(slots, sound).back();
  EXPECT_EQ(tokens_of(run_rows(rig, slots, logits)),
            (std::vector{model::kNoToken, model::kNoToken, model::kNoToken, last}));
  EXPECT_EQ(tokens_of(run_rows(rig, {}, sound, LogitUse::kScore)), (std::vector{0, 0, 0, last}));
}

TEST_P(SampleTest, DrawsFollowTheDistribution) {
  constexpr int kRounds = 60;
  Rig rig = make_rig();
  const Grid one_row = random_logits(1);
  Grid logits(kRows, kVocab);
  for (int row = 0; row < kRows; ++row) std::ranges::copy(one_row.values, logits.row(row));
  Sampling sampling{.temperature = 1.5F, .top_k = 21};
  std::vector<int> counts(kVocab);
  for (int round = 0; round < kRounds; ++round, sampling.seed += kRows) {
    for (const Token token : tokens_of(run_rows(rig, slots_with(sampling), logits))) ++counts.at(token);
  }
  const std::vector<double> chances = expected_chances(slots_with(sampling)[0], one_row.values);
  double chi_squared = 0;
  for (Token token = 0; token < kVocab; ++token) {
    const double expected = chances[token] * kRounds * kRows;
    if (expected == 0) {
      EXPECT_EQ(counts[token], 0);
    } else {
      chi_squared += std::pow(counts[token] - expected, 2) / expected;
    }
  }
  // With 20 degrees of freedom, chance exceeds this once in a thousand.
  EXPECT_LT(chi_squared, 45.3);
}

INSTANTIATE_TEST_SUITE_P(Kernels, SampleTest, testing::ValuesIn(all_devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lorafleet::kernels
