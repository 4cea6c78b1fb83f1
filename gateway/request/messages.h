// Checks a chat request's messages, and rewrites them in the shapes that templates expect.
#pragma once

#include <nlohmann/json.hpp>

#include "gateway/api/field.h"
#include "gateway/models/served_model.h"

namespace lorafleet::gateway {

// As transformers takes them. Each call's arguments are an object if they can be, and all parts are of the
// type "text" or "image", or "thinking" for a template that knows those. The model has a chat template. Pass
// them through reshaped() before a template sees them.
nlohmann::ordered_json read_messages(const Field& field, const ServedModel& model);

// Templates differ in what they can take. The default changes nothing.
struct MessageShape {
  enum class Content : uint8_t { kAsGiven, kText, kParts };

  Content content = Content::kAsGiven;
  bool null_as_empty = false;
  bool arguments_as_text = false;
};

// Those that make a difference to these messages, the least changed first.
std::vector<MessageShape> shapes_for(const nlohmann::ordered_json& messages);
nlohmann::ordered_json reshaped(nlohmann::ordered_json messages, const MessageShape& shape);

}  // namespace lorafleet::gateway
