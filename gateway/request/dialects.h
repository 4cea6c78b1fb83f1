// Restates the body of another API as a chat's, so that there is one way to read and run a conversation.
// Fields that the API does not have, such as `adapters` and `seed`, mean what they do in a chat.
#pragma once

#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "gateway/api/field.h"

namespace lorafleet::gateway {

inline constexpr size_t kMaxListedItems = 1 << 14;

// All throw a 400 for what the other API can say and a chat cannot.
Field chat_of_responses(const Field& body);
Field chat_of_anthropic(const Field& body);

// The members of a response that repeat its request.
std::string responses_settings(const Field& body);

// For the two translations.
nlohmann::ordered_json members_except(const Field& body, std::initializer_list<std::string_view> names);
nlohmann::ordered_json image_part(const Field& part);
// A string as it is, or parts of text and images. `field` must be present.
nlohmann::ordered_json text_content(const Field& field);
nlohmann::ordered_json function_tool(const Field& tool, const Field& parameters);
nlohmann::ordered_json function_call(const Field& id, const Field& name, const Field& arguments);
nlohmann::ordered_json named_function(const Field& name);

}  // namespace lorafleet::gateway
