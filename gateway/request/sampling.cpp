// Checks sampling fields against ranges in which the samplers' float32 arithmetic stays finite.
#include "gateway/request/sampling.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <limits>
#include <map>
#include <set>

#include "config/values.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

constexpr float kGreedyBelow = 1e-5F;
constexpr double kMaxBias = 100;
constexpr size_t kMaxBadWordBytes = 1024;

void read_number(const Field& field, double min, double max, float& value) {
  value = static_cast<float>(field.number(min, max).value_or(value));
}

std::vector<model::TokenValue> read_logit_bias(const Field& field, int vocab) {
  const std::vector<std::string> keys = field.keys();
  if (std::ssize(keys) > model::kMaxLogitBiases) {
    field.refuse(fmt::format("has {} entries, over the limit of {}", keys.size(), model::kMaxLogitBiases));
  }
  std::map<model::Token, float> by_token;  // "7" and "07" are one token.
  for (const std::string& key : keys) {
    model::Token token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= vocab) {
      field.refuse(fmt::format("has the key {}, which is not a token id within the vocabulary, from 0 to {}",
                               json_string(clipped(key)), vocab - 1));
    }
    read_number(field[key], -kMaxBias, kMaxBias, by_token[token]);
  }
  std::vector<model::TokenValue> biases;
  biases.reserve(by_token.size());
  for (const auto& [token, value] : by_token) biases.push_back({token, value});
  return biases;
}

std::vector<model::Token> read_stop_tokens(const Field& body, const ServedModel& model) {
  const Field field = body["stop_token_ids"];
  std::vector<model::Token> tokens = field.tokens(model.vocab, model::kMaxStopTokens);
  if (!body["ignore_eos"].flag().value_or(false)) {
    tokens.insert(tokens.end(), model.end_tokens.begin(), model.end_tokens.end());
  }
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  // min_tokens must leave a token to draw.
  const int limit = std::min(model::kMaxStopTokens, model.vocab - 1);
  if (std::ssize(tokens) > limit) {
    field.refuse(fmt::format("and the end-of-text tokens are {} together, over the limit of {}",
                             tokens.size(), limit));
  }
  return tokens;
}

std::vector<model::Token> read_allowed_tokens(const Field& field, int vocab) {
  const std::vector<model::Token> given = field.tokens(vocab, model::kMaxAllowedTokens);
  if (field.present() && given.empty()) field.expected("a list of at least one token id");
  const std::set<model::Token> distinct(given.begin(), given.end());
  return {distinct.begin(), distinct.end()};
}

// Each word is barred as it is spelt at the start of a text, and after a space.
std::vector<model::Token> read_bad_words(const Field& field, const ServedModel& model) {
  std::vector<model::Token> sequences;
  for (size_t i = 0; i < field.size(model::kMaxBarredTokens); ++i) {
    const std::string word(config::trim(*field.item(i).required().text(kMaxBadWordBytes)));
    if (word.empty()) field.item(i).expected("a word; logit_bias can bar white space");
    for (const std::string& spelling : {word, " " + word}) {
      const std::vector<model::Token> tokens =
          model.tokenizer_for(field.name()).encode(spelling, text::AddSpecial::kNo);
      if (std::ranges::any_of(tokens, [&](model::Token token) { return token >= model.vocab; })) continue;
      sequences.insert(sequences.end(), tokens.begin(), tokens.end());
      sequences.push_back(model::kNoToken);
    }
    if (std::ssize(sequences) > model::kMaxBarredTokens)
      field.refuse(fmt::format("takes more than the limit of {} tokens; only its first {} words fit",
                               model::kMaxBarredTokens, i));
  }
  return sequences;
}

bool read_processed(const Field& mode, bool if_absent) {
  if (!mode.present()) return if_absent;
  if (mode.text() != "raw_logprobs" && mode.text() != "processed_logprobs")
    mode.expected(R"("raw_logprobs" or "processed_logprobs")");
  return mode.text() == "processed_logprobs";
}

}  // namespace

void read_distribution(const Field& fields, int vocab, model::Sampling& sampling) {
  read_number(fields["temperature"], 0, 100, sampling.temperature);
  read_number(fields["top_p"], 0, 1, sampling.top_p);
  read_number(fields["min_p"], 0, 1, sampling.min_p);
  read_number(fields["presence_penalty"], -2, 2, sampling.presence_penalty);
  read_number(fields["frequency_penalty"], -2, 2, sampling.frequency_penalty);
  read_number(fields["repetition_penalty"], 0.01, 100, sampling.repetition_penalty);
  sampling.top_k = fields["top_k"].integer(-1, INT_MAX).value_or(sampling.top_k);

  if (sampling.top_p < std::numeric_limits<float>::min()) fields["top_p"].expected("above 0 and at most 1");
  if (sampling.temperature < kGreedyBelow) sampling.temperature = 0;
  if (sampling.top_k < 0 || sampling.top_k >= vocab) sampling.top_k = 0;
}

model::Sampling read_sampling(const Field& body, const ServedModel& model) {
  model::Sampling sampling = model.default_sampling;
  read_distribution(body, model.vocab, sampling);
  sampling.min_tokens = body["min_tokens"].integer(0, INT_MAX).value_or(0);
  sampling.logit_bias = read_logit_bias(body["logit_bias"], model.vocab);
  sampling.stop_tokens = read_stop_tokens(body, model);
  sampling.allowed_tokens = read_allowed_tokens(body["allowed_token_ids"], model.vocab);
  sampling.barred_sequences = read_bad_words(body["bad_words"], model);
  sampling.processed_logprobs = read_processed(body["logprobs_mode"], sampling.processed_logprobs);
  return sampling;
}

}  // namespace lorafleet::gateway
