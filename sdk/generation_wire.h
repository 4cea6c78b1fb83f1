// The JSON of chat and completions.
#pragma once

#include <string_view>

#include "sdk/client.h"

namespace lorafleet::sdk {

enum class Delivery : uint8_t { kWhole, kStream };

// These throw Error if a field that should hold JSON does not.
std::string write_chat(const std::vector<Message>& messages, const Request& request, Delivery delivery);
std::string write_completion(const std::string& prompt, const Request& request, Delivery delivery);

// Each gives nothing for a body of another shape.
std::optional<Reply> read_reply(std::string_view body);
std::optional<std::vector<std::string>> read_models(std::string_view body);
// Adds a stream's event to `reply`, and returns its text. Throws Error if the event holds one.
std::optional<std::string> read_event(std::string_view event, Reply& reply);

}  // namespace lorafleet::sdk
