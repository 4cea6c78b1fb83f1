// Writes a choice's `logprobs` member token by token, so that no long reply is serialized all at once.
#pragma once

#include <string>

#include "gateway/request/request.h"

namespace lorafleet::gateway {

class LogprobsWriter {
 public:
  LogprobsWriter(const GenerationRequest& request, const ServedModel& model);

  void add_first(model::Token token);  // A prompt's first token, which has no probability.
  void add(const model::ScoredToken& scored, int text_offset);

  // The item of `prompt_logprobs` for a token of the prompt.
  std::string prompt_item(const model::ScoredToken& scored) const;

  // The JSON of all that was added since the last call.
  std::string take();
  size_t bytes() const;

 private:
  void add_to_completion(const model::ScoredToken& scored, int text_offset);
  void add_to_chat(const model::ScoredToken& scored);
  std::string chat_members(model::Token token, float logprob) const;
  std::string name_of(model::Token token) const;

  const GenerationRequest& request_;
  const ServedModel& model_;
  // The insides of JSON arrays. Chat uses `tokens` alone.
  struct Columns {
    std::string tokens;
    std::string values;
    std::string alternatives;
    std::string offsets;
  } columns_;
};

}  // namespace lorafleet::gateway
