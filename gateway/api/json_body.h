// Parses a client's JSON, in time and memory that are linear in its length and bounded.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace lorafleet::gateway {

// Throws a 400 for text that is not JSON, or that is over a limit. As in Python, a repeated key keeps its
// first place and its last value.
nlohmann::ordered_json parse_json_body(std::string_view text, int max_depth);

}  // namespace lorafleet::gateway
