// The fields that ask for structured output: response_format, structured_outputs and guided_*.
#pragma once

#include <optional>
#include <string>

#include "gateway/api/field.h"
#include "text/constraints/grammar.h"
#include "text/constraints/validator.h"

namespace lorafleet::gateway {

// What the reply's text must match.
struct AnswerShape {
  text::GrammarKind kind = text::GrammarKind::kJsonSchema;
  std::string text;                          // Screened.
  std::optional<text::Validator> validator;  // For a JSON schema.
};

// Throws a 400 if several ask, or if the one that does is unsupported or over `max_bytes`.
std::optional<AnswerShape> read_answer_shape(const Field& body, size_t max_bytes);

}  // namespace lorafleet::gateway
