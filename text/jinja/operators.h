// Python's arithmetic, ordering and membership.
#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

// `symbol` is one of + - * / // % ** ~.
Value calculate(std::string_view symbol, const Value& left, const Value& right);
// `symbol` is one of == != < <= > >= in, or "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);
bool less_than(const Value& left, const Value& right);

}  // namespace lorafleet::text::jinja
