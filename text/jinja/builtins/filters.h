// Jinja's filters and tests, by name.
#pragma once

#include <span>
#include <string_view>

#include "text/jinja/builtins/arguments.h"

namespace lorafleet::text::jinja {

// Both throw InputError for a name that is not supported.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);

// The part of the filters that works on collections.
std::span<const Builtin> collection_filters();

}  // namespace lorafleet::text::jinja
