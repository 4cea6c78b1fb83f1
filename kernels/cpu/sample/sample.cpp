// Applies a slot's sampling settings in their order, as a floor on the logits and then one draw.
#include "kernels/cpu/sample/sample.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"
#include "kernels/extras_work.h"
#include "kernels/random.h"

namespace lorafleet::kernels::cpu {
namespace {

using model::Sampling;
using model::Token;

constexpr float kLowest = std::numeric_limits<float>::lowest();
constexpr float kImpossible = -std::numeric_limits<float>::infinity();

// `counts` is scratch space, one value a token of the vocabulary.
void penalize(const Slot& slot, int length, float* counts, float* logits) {
  const Sampling& sampling = slot.sampling;
  const std::span<const Token> history(slot.tokens, length);
  for (const Token token : history) counts[token] = 0;
  for (const Token token : history.subspan(std::min(slot.prompt_length, length))) ++counts[token];
  for (const Token token : history) {
    const float count = std::exchange(counts[token], -1.0F);
    if (count < 0) continue;
    float& logit = logits[token];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    if (count > 0) logit -= sampling.frequency_penalty * count + sampling.presence_penalty;
  }
}

// The logits after bars, bias and penalties: in `adjusted`, or `logits` themselves if none applies.
Logits adjust(const Slot& slot, int length, Logits logits, float* adjusted, float* scratch) {
  const Sampling& sampling = slot.sampling;
  const bool bars_stops = length - slot.prompt_length < sampling.min_tokens;
  const bool penalizes =
      sampling.repetition_penalty != 1 || sampling.frequency_penalty != 0 || sampling.presence_penalty != 0;
  const bool bars_tokens = !sampling.allowed_tokens.empty() || !sampling.barred_sequences.empty();
  if (sampling.logit_bias.empty() && !bars_stops && !penalizes && !bars_tokens) return logits;

  if (sampling.allowed_tokens.empty()) {
    std::ranges::copy(logits, adjusted);
  } else {
    std::fill_n(adjusted, logits.size(), kImpossible);
  }
  for (const Token token : sampling.allowed_tokens) {
    if (token < std::ssize(logits)) adjusted[token] = logits[token];
  }
  // An adapter with a smaller vocabulary may lack the model's stop tokens.
  float lacking = 0;
  const auto logit_of = [&](Token token) -> float& {
    invariant(token >= 0, "no biased or stop token is negative");
    return token < std::ssize(logits) ? adjusted[token] : lacking;
  };
  for (const auto& [token, bias] : sampling.logit_bias) logit_of(token) += bias;
  if (bars_stops) {
    for (const Token token : sampling.stop_tokens) logit_of(token) = kImpossible;
  }
  for (int index = 0; index < std::ssize(sampling.barred_sequences); ++index) {
    const Token token =
        model::barred_token(sampling.barred_sequences.data(), index, slot.tokens + slot.prompt_length,
                            std::max(length - slot.prompt_length, 0));
    if (token != model::kNoToken) logit_of(token) = kImpossible;
  }
  if (penalizes) penalize(slot, length, scratch, adjusted);
  return {adjusted, logits.size()};
}

// What the mask allows stays above what it bars, even a stop token that min_tokens holds back.
Logits apply_mask(TokenMask mask, Logits logits, float* masked) {
  for (size_t first = 0; first < logits.size(); first += 32) {
    const uint32_t word = first / 32 < mask.size() ? mask[first / 32] : 0;
    const size_t count = std::min<size_t>(32, logits.size() - first);
    for (size_t i = 0; i < count; ++i)
      masked[first + i] = (word >> i & 1) != 0 ? std::max(logits[first + i], kLowest) : kImpossible;
  }
  return {masked, logits.size()};
}

// Whole numbers in the order of the floats that they stand for.
int64_t to_ordinal(float value) {
  const int64_t magnitude = std::bit_cast<int32_t>(std::abs(value));
  return value < 0 ? -magnitude : magnitude;
}

float from_ordinal(int64_t ordinal) {
  const auto magnitude = std::bit_cast<float>(static_cast<int32_t>(std::abs(ordinal)));
  return ordinal < 0 ? -magnitude : magnitude;
}

// The highest floor, from `floor` to `highest`, that keeps a mass of `wanted`: at most 32 halvings. Tokens of
// equal logits are kept or dropped together.
float raise_floor(Logits logits, const float* weights, double wanted, float floor, float highest) {
  int64_t low = to_ordinal(floor);
  int64_t high = to_ordinal(highest);
  while (low < high) {
    const int64_t middle = high - (high - low) / 2;
    const double mass = mass_from(logits, weights, from_ordinal(middle));
    if (mass == wanted) return from_ordinal(middle);
    if (mass > wanted) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return from_ordinal(low);
}

// Tokens have the softmax of their logits at this temperature, but none below the floor.
struct Distribution {
  Logits logits;
  float temperature = 1;
  float floor = kLowest;
};

// Sets the distribution's temperature and floor, unless the choice is greedy.
Token choose(const Sampling& sampling, int position, Distribution& distribution, float* weights) {
  const Logits logits = distribution.logits;
  model::TokenValue best;
  find_highest(logits, {&best, 1});
  // An extreme penalty can leave the highest logit infinite.
  if (sampling.temperature == 0 || !std::isfinite(best.value)) return best.token;

  exponentiate(logits, best.value, sampling.temperature, weights);
  float floor = kLowest;
  if (sampling.min_p > 0)
    floor = std::max(floor, best.value + sampling.temperature * std::log(sampling.min_p));
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(logits)) {
    floor = raise_floor(logits, nullptr, sampling.top_k, floor, best.value);
  }
  if (sampling.top_p < 1) {
    floor =
        raise_floor(logits, weights, sampling.top_p * mass_from(logits, weights, floor), floor, best.value);
  }
  distribution = {logits, sampling.temperature, floor};
  return draw_token(logits, weights, floor, best.token, draw_key(sampling.seed, sampling.choice, position));
}

}  // namespace

Sampler::Sampler(Context& context)
    : context_(context),
      adjusted_(static_cast<size_t>(context.threads.threads()) * context.setup.max_vocab()),
      weights_(adjusted_.size()) {
  results_.reserve(context.setup.limits.max_logit_rows);
}

void Sampler::run(const CpuRows& logits) {
  const auto& rows = context_.step.batch().logit_rows;
  const std::vector<int> vocabs = logit_vocabs(context_.step.batch(), context_.setup.spec.vocab);
  const auto& find_masks = context_.step.batch().masks;
  const std::vector<TokenMask> masks = find_masks ? find_masks() : std::vector<TokenMask>();
  results_.resize(rows.size());
  context_.threads.run(std::ssize(rows), [&](int row, int thread) {
    results_[row] = sample_row(rows[row], Logits(logits.row(row), vocabs[row]),
                               masks.empty() ? TokenMask() : masks[row], thread);
  });
}

Sampler::Result Sampler::sample_row(const LogitRow& row, Logits logits, TokenMask mask, int thread) const {
  const Slot& slot = context_.step.slot(row.slot);
  const int position = row.position + 1;
  Token unstored = 0;
  Token& token = row.use == LogitUse::kVerify ? unstored : slot.tokens[position];
  if (!all_finite(logits)) {
    if (row.use == LogitUse::kSample) token = 0;
    return {.token = model::kNoToken};
  }
  const size_t scratch = static_cast<size_t>(thread) * context_.setup.max_vocab();
  float* weights = &weights_[scratch];
  Distribution reported{logits};
  if (row.use != LogitUse::kScore) {
    Distribution drawn_from{adjust(slot, position, logits, &adjusted_[scratch], weights)};
    if (!mask.empty()) drawn_from.logits = apply_mask(mask, drawn_from.logits, &adjusted_[scratch]);
    token = choose(slot.sampling, position, drawn_from, weights);
    if (slot.sampling.processed_logprobs) reported = drawn_from;
  }
  Result result{.token = token};
  if (slot.sampling.top_logprobs < 0) return result;

  const int wanted =
      std::min({slot.sampling.top_logprobs, model::kMaxTopLogprobs, static_cast<int>(logits.size())});
  const auto top = std::span(result.top).first(std::max(wanted, 1));
  find_highest(reported.logits, top);
  const float highest = top.front().value;
  double total = exponentiate(reported.logits, highest, reported.temperature, weights);
  if (reported.floor > kLowest) total = mass_from(reported.logits, weights, reported.floor);
  const auto logprob_of = [&, log_total = static_cast<float>(std::log(total))](float logit) {
    return (logit - highest) / reported.temperature - log_total;
  };
  result.logprob = logprob_of(reported.logits[token]);
  for (; result.top_count < wanted && top[result.top_count].value >= reported.floor; ++result.top_count)
    top[result.top_count].value = logprob_of(top[result.top_count].value);
  if (row.use == LogitUse::kScore) result.rank = static_cast<int>(mass_from(logits, nullptr, logits[token]));
  return result;
}

std::vector<model::ScoredToken> Sampler::take_results() {
  std::vector<model::ScoredToken> tokens;
  tokens.reserve(results_.size());
  for (const Result& result : results_) {
    tokens.push_back({result.token,
                      result.logprob,
                      {result.top.begin(), result.top.begin() + result.top_count},
                      result.rank});
  }
  results_.clear();
  return tokens;
}

void Sampler::poison() const {
  adjusted_.poison();
  weights_.poison();
}

}  // namespace lorafleet::kernels::cpu
