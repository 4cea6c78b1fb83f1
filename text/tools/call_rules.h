// Writes out the grammars of the schemas and calls in a structural tag from call_grammar.h.
#pragma once

#include <string>

#include "text/tools/call_format.h"

namespace lorafleet::text {

// The result has only xgrammar's own formats. Nothing bounds its size. Throws InputError.
std::string expand_tag(const std::string& tag);

}  // namespace lorafleet::text
