// Parses a template.
#pragma once

#include <string_view>

#include "text/jinja/syntax/syntax.h"

namespace lorafleet::text::jinja {

// `source` is valid UTF-8. Throws InputError, "line N: ...", for what is malformed or not supported.
Block parse(std::string_view source);

}  // namespace lorafleet::text::jinja
