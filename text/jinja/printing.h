// Writes values as Python does: str(), repr(), json.dumps() and the two kinds of format string.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/builtins/arguments.h"
#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

std::string to_text(const Value& value);
std::string to_repr(const Value& value);
// HTML-escaped, unless the value is markup already.
std::string to_escaped(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style);

// "%s" % values, with %s, %r, %d and %%.
std::string format_percent(std::string_view pattern, const Items& values);
// "{}".format(...), with {}, {0} and {name}.
std::string format_braces(std::string_view pattern, const Arguments& arguments);

}  // namespace lorafleet::text::jinja
