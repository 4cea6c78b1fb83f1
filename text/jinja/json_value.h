// Hands JSON to templates.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

// Throws InputError for a string that is not UTF-8, or a value beyond the bounds of value.h.
Value from_json(const nlohmann::ordered_json& json);

}  // namespace lorafleet::text::jinja
