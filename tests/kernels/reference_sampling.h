// Sampling in float64, by sorting the whole vocabulary as vLLM does.
#pragma once

#include <span>
#include <vector>

#include "kernels/batch.h"

namespace lorafleet::kernels {

// Each token's chance of following the slot's tokens, by its settings.
std::vector<double> expected_chances(const SlotOpening& slot, std::span<const double> logits);

// The token that kernels/random.h draws from those chances.
model::Token expected_token(const SlotOpening& slot, std::span<const double> logits);

// What is reported of `token`, with `top_count` alternatives.
model::ScoredToken expected_score(std::span<const double> logits, model::Token token, int top_count);

}  // namespace lorafleet::kernels
