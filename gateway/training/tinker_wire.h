// Tinker's protobuf messages, as version 0.43 of its SDK has them.
#pragma once

#include "gateway/models/served_model.h"
#include "messages/runs.h"

namespace lorafleet::gateway {

// Throws InputError if the body names no model and number. Any other fault makes the operation a refused one.
messages::AddOperation read_forward_backward(std::string_view body, const ServedModel& model);
std::string write_forward_backward(const messages::OperationResult& result);

struct TinkerSamples {
  struct Sequence {
    bool hit_length = false;
    std::vector<model::Token> tokens;
    std::vector<float> logprobs;
  };

  std::vector<Sequence> sequences;
  std::vector<float> prompt_logprobs;  // NaN for the first token. Empty if none were asked for.
  int cached_tokens = 0;
};

std::string write_samples(const TinkerSamples& samples);

}  // namespace lorafleet::gateway
