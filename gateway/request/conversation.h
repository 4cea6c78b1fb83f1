// Turns a chat request's messages into the prompt's text.
#pragma once

#include <string>

#include "gateway/api/field.h"
#include "gateway/models/served_model.h"
#include "messages/requests.gen.h"
#include "text/tools/thinking.h"

namespace lorafleet::gateway {

struct Conversation {
  std::string prompt;
  std::optional<text::Thinking> thinking;  // If the reply may hold any.
  std::vector<messages::Image> images;     // See expand_images.
};

// Reads messages, tools, documents, chat_template_kwargs, add_generation_prompt, continue_final_message,
// reasoning_effort and thinking_token_budget. Throws a 400 if the template would leave out a message,
// a call or the tools.
Conversation render_conversation(const Field& body, const ServedModel& model);

}  // namespace lorafleet::gateway
