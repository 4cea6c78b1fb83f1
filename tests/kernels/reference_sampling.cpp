// Applies the settings of model/sampling.h one after another.
#include "tests/kernels/reference_sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "kernels/random.h"

namespace lorafleet::kernels {
namespace {

using model::Token;

std::vector<Token> highest_first(std::span<const double> values) {
  std::vector<Token> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](Token a, Token b) { return values[a] > values[b]; });
  return order;
}

void make_sum_one(std::vector<double>& values) {
  const double total = std::reduce(values.begin(), values.end());
  for (double& value : values) value /= total;
}

std::vector<double> adjusted(const SlotOpening& slot, std::span<const double> raw) {
  const model::Sampling& sampling = slot.sampling;
  const auto generated = std::span(slot.tokens).subspan(slot.prompt_length);
  std::vector<double> logits(raw.begin(), raw.end());
  for (const auto& [token, bias] : sampling.logit_bias) logits[token] += bias;
  constexpr double kNever = -std::numeric_limits<double>::infinity();
  for (Token token = 0; token < std::ssize(logits) && !sampling.allowed_tokens.empty(); ++token) {
    if (std::ranges::count(sampling.allowed_tokens, token) == 0) logits[token] = kNever;
  }
  std::vector<Token> sequence;
  for (const Token token : sampling.barred_sequences) {
    if (token != model::kNoToken) {
      sequence.push_back(token);
      continue;
    }
    const auto start = std::span(sequence).first(sequence.size() - 1);
    if (start.size() <= generated.size() && std::ranges::equal(start, generated.last(start.size())))
      logits[sequence.back()] = kNever;
    sequence.clear();
  }
  if (std::ssize(generated) < sampling.min_tokens) {
    for (const Token token : sampling.stop_tokens) logits[token] = kNever;
  }
  for (const Token token : std::set(slot.tokens.begin(), slot.tokens.end())) {
    logits[token] *= logits[token] > 0 ? 1.0 / sampling.repetition_penalty : sampling.repetition_penalty;
  }
  for (const Token token : generated) logits[token] -= sampling.frequency_penalty;
  for (const Token token : std::set(generated.begin(), generated.end()))
    logits[token] -= sampling.presence_penalty;
  return logits;
}

}  // namespace

std::vector<double> expected_chances(const SlotOpening& slot, std::span<const double> logits) {
  const model::Sampling& sampling = slot.sampling;
  const std::vector<double> values = adjusted(slot, logits);
  const std::vector<Token> order = highest_first(values);
  std::vector<double> chances(values.size());
  if (sampling.temperature == 0) {
    chances[order[0]] = 1;
    return chances;
  }
  const bool cuts = sampling.top_k > 0 && sampling.top_k < std::ssize(order);
  const double last_kept = values[cuts ? order[sampling.top_k - 1] : order.back()];
  for (const Token token : order) {
    const double relative = std::exp((values[token] - values[order[0]]) / sampling.temperature);
    if (relative >= sampling.min_p && values[token] >= last_kept) chances[token] = relative;
  }
  make_sum_one(chances);
  if (sampling.top_p == 1) return chances;
  double higher = 0;
  for (const Token token : order) {
    if (token != order[0] && higher >= sampling.top_p) chances[token] = 0;
    higher += chances[token];
  }
  make_sum_one(chances);
  return chances;
}

Token expected_token(const SlotOpening& slot, std::span<const double> logits) {
  std::vector<double> scores = expected_chances(slot, logits);
  const uint64_t key =
      draw_key(slot.sampling.seed, slot.sampling.choice, static_cast<int>(slot.tokens.size()));
  for (Token token = 0; token < std::ssize(scores); ++token) {
    scores[token] = std::log(scores[token]) - std::log(-std::log(double{draw_uniform(key, token)}));
  }
  return static_cast<Token>(std::ranges::max_element(scores) - scores.begin());
}

model::ScoredToken expected_score(std::span<const double> logits, Token token, int top_count) {
  const std::vector<Token> order = highest_first(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - logits[order[0]]);
  const auto logprob = [&](Token of) {
    return static_cast<float>(logits[of] - logits[order[0]] - std::log(total));
  };
  model::ScoredToken score{token, logprob(token)};
  for (int i = 0; i < top_count; ++i) score.top.push_back({order[i], logprob(order[i])});
  return score;
}

}  // namespace lorafleet::kernels
