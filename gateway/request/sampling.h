// The fields that decide how tokens are drawn.
#pragma once

#include "gateway/api/field.h"
#include "gateway/models/served_model.h"

namespace lorafleet::gateway {

// Temperature, cut-offs and penalties, which a request and generation_config.json spell alike. What is absent
// keeps its value in `sampling`.
void read_distribution(const Field& fields, int vocab, model::Sampling& sampling);

// Those over the model's defaults, with logit_bias, min_tokens and the stop tokens.
model::Sampling read_sampling(const Field& body, const ServedModel& model);

}  // namespace lorafleet::gateway
