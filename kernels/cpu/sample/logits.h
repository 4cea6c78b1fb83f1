// Vector passes over one row of logits. None sorts the vocabulary.
#pragma once

#include <span>

#include "model/sampling.h"

namespace lorafleet::kernels::cpu {

using Logits = std::span<const float>;

bool all_finite(Logits logits);

// Fills `top` with the highest logits, highest first; of equals, the lowest id. It is no longer than
// `logits`.
void find_highest(Logits logits, std::span<model::TokenValue> top);

// weights = e^((logits - highest) / temperature). Returns their sum.
double exponentiate(Logits logits, float highest, float temperature, float* weights);

// The sum of the weights, or without weights the number, of the tokens whose logit is at least `floor`.
double mass_from(Logits logits, const float* weights, float floor);

// Among the tokens whose logit is at least `floor`, the winner of the draw of kernels/random.h. `favourite`
// has the highest logit.
model::Token draw_token(Logits logits, const float* weights, float floor, model::Token favourite,
                        uint64_t key);

}  // namespace lorafleet::kernels::cpu
