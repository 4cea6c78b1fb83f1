// The methods of strings, lists, dicts and `loop`. None changes its subject, as in transformers' sandbox.
#pragma once

#include <string_view>

#include "text/jinja/builtins/arguments.h"

namespace lorafleet::text::jinja {

// nullptr if `subject` has no such method.
const Builtin* find_method(const Value& subject, std::string_view name);

}  // namespace lorafleet::text::jinja
