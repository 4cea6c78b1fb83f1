// How a request picks its tokens, and what is reported of each. Gateway, scheduler and kernels share these.
#pragma once

#include <cstdint>
#include <vector>

namespace lorafleet::model {

using Token = int32_t;

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 1024;
inline constexpr int kMaxStopTokens = 256;

struct TokenValue {
  Token token = 0;
  float value = 0;
  bool operator==(const TokenValue&) const = default;
};

// Applied in vLLM's order: bias and min_tokens, penalties, temperature, min_p, top_k, top_p.
struct Sampling {
  float temperature = 1;  // 0 takes the highest logit, and of equals the lowest id.
  float top_p = 1;
  int top_k = 0;  // 0 keeps all.
  float min_p = 0;
  float presence_penalty = 0;    // Over generated tokens.
  float frequency_penalty = 0;   // Over generated tokens.
  float repetition_penalty = 1;  // Over the prompt and generated tokens.
  uint64_t seed = 0;
  uint32_t choice = 0;                 // Which of a request's `n` choices this is.
  int min_tokens = 0;                  // No stop token is drawn until this many are generated.
  int top_logprobs = -1;               // How many alternatives to report; -1 for no log-probabilities at all.
  std::vector<TokenValue> logit_bias;  // Distinct tokens.
  std::vector<Token> stop_tokens;      // With the end-of-text tokens, unless the request ignores those.
  bool operator==(const Sampling&) const = default;
};

// The token of a row whose logits were not finite, as when an adapter overflows the number type.
inline constexpr Token kNoToken = -1;

// Log-probabilities are the model's own, before any sampling setting applies.
struct ScoredToken {
  Token token = 0;
  float logprob = 0;
  std::vector<TokenValue> top;  // Highest first; of equals, the lowest id.
  bool operator==(const ScoredToken&) const = default;
};

}  // namespace lorafleet::model
