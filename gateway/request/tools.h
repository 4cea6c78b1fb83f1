// What a request's tools and structured-output fields ask of its reply, taken together.
#pragma once

#include <optional>

#include "gateway/api/field.h"
#include "gateway/models/served_model.h"
#include "messages/requests.gen.h"
#include "text/constraints/validator.h"
#include "text/tools/call_parser.h"
#include "text/tools/thinking.h"

namespace lorafleet::gateway {

enum class Api : uint8_t;

struct Structure {
  messages::Constraint constraint;        // With no tokenizer's digest yet.
  std::optional<text::CallSyntax> calls;  // If the reply may hold tool calls.
  bool exact_text = false;                // The text must be decoded just as the constraint saw it.
  std::optional<text::Thinking> thinking;
  // What a finished reply is checked against.
  std::optional<text::Validator> answer_schema;
  std::map<std::string, text::Validator> argument_schemas;  // By tool.
};

// `stop_tokens` are the request's. Throws InputError.
Structure read_structure(Api api, const Field& body, const ServedModel& model,
                         const std::vector<model::Token>& stop_tokens,
                         const std::optional<text::Thinking>& thinking);

// Checks `tools`, and returns their names.
std::vector<std::string> read_tool_names(const Field& tools);

}  // namespace lorafleet::gateway
