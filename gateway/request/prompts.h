// Turns the forms that a prompt may take into tokens that fit the model.
#pragma once

#include <string_view>
#include <vector>

#include "gateway/request/conversation.h"
#include "gateway/request/request.h"

namespace lorafleet::gateway {

// A completion's `prompt`: a string, token ids, or a list of either. With `echo`, each keeps its text.
// `field` is that or its like. `prefix` goes before each text.
std::vector<Prompt> read_prompts(const Field& field, const Field& body, const ServedModel& model,
                                 const std::string& prefix = {});
// A query and a document as one prompt.
Prompt pair_prompt(const Field& first, const Field& second, const Field& body, const ServedModel& model);

Prompt chat_prompt(Conversation conversation, const Field& body, const ServedModel& model);

// The request's add_special_tokens. A rendered conversation holds its own, so chat adds none by default.
text::AddSpecial read_add_special(Api api, const Field& body);

// Where each token starts in the prompt's echoed text, in characters.
std::vector<int> token_offsets(const Prompt& prompt, const ServedModel& model);

}  // namespace lorafleet::gateway
