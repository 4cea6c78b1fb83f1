// How a request picks its tokens, and what is reported of each. Gateway, scheduler and kernels share these.
#pragma once

#include <cstdint>
#include <vector>

#include "base/host_device.h"

namespace lorafleet::model {

using Token = int32_t;

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 1024;
inline constexpr int kMaxStopTokens = 256;
inline constexpr int kMaxAllowedTokens = 1024;
inline constexpr int kMaxBarredTokens = 2048;  // With the end of each sequence.

struct TokenValue {
  Token token = 0;
  float value = 0;
  bool operator==(const TokenValue&) const = default;
};

// Applied in vLLM's order: allowed and barred tokens, bias, min_tokens, penalties, temperature, min_p, top_k,
// top_p.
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
  std::vector<Token> allowed_tokens;   // Distinct. If there are any, no other token is drawn.
  std::vector<Token> barred_sequences;  // That are never generated whole. kNoToken ends each.
  bool processed_logprobs = false;  // A drawn token's are those of the distribution that it was drawn from.
  bool operator==(const Sampling&) const = default;
};

// The token of a row whose logits were not finite, as when an adapter overflows the number type.
inline constexpr Token kNoToken = -1;

// The token that would complete the barred sequence whose end is at `index`. It is kNoToken if no sequence
// ends there, or if the `count` tokens at `generated` do not end with the rest of it.
LORAFLEET_HOST_DEVICE inline Token barred_token(const Token* sequences, int index, const Token* generated,
                                                int count) {
  if (index == 0 || sequences[index] != kNoToken) return kNoToken;
  for (int i = index - 2, last = count - 1; i >= 0 && sequences[i] != kNoToken; --i, --last) {
    if (last < 0 || generated[last] != sequences[i]) return kNoToken;
  }
  return sequences[index - 1];
}

// Unless they are processed, log-probabilities are the model's own, before any sampling setting applies.
struct ScoredToken {
  Token token = 0;
  float logprob = 0;
  std::vector<TokenValue> top;  // Highest first; of equals, the lowest id.
  int rank = 0;                 // Only of a prompt's token: how many are at least as likely.
  bool operator==(const ScoredToken&) const = default;
};

}  // namespace lorafleet::model
