// Renders a parsed template.
#pragma once

#include <string>

#include "text/jinja/syntax/syntax.h"

namespace lorafleet::text::jinja {

// The keys of `variables` are strings, and of two equal ones the later counts. Throws InputError, "line N:
// ...".
std::string render(const Block& program, const Members& variables);

}  // namespace lorafleet::text::jinja
