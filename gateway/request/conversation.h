// Turns a chat request's messages into the prompt's text.
#pragma once

#include <string>

#include "gateway/api/field.h"
#include "gateway/models/served_model.h"

namespace lorafleet::gateway {

// Reads messages, tools, documents, chat_template_kwargs, add_generation_prompt and continue_final_message.
std::string render_conversation(const Field& body, const ServedModel& model);

}  // namespace lorafleet::gateway
