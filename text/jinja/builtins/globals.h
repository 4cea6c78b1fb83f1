// The functions that every chat template can call.
#pragma once

#include <deque>

#include "text/jinja/scope.h"

namespace lorafleet::text::jinja {

// Defines range, dict, namespace, raise_exception and strftime_now. Namespaces are kept in `namespaces`,
// which outlives every value: one that holds itself then leaks nothing.
void define_globals(Scope& scope, std::deque<Members>& namespaces);

}  // namespace lorafleet::text::jinja
