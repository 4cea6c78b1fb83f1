// The arguments of a call, and tables of the built-in things that can be called.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

struct Arguments {
  // The argument at `position` or else by `name`; nullptr if the call has neither.
  const Value* find(size_t position, std::string_view name) const {
    return position < positional.size() ? &positional[position] : find_member(named, name);
  }

  Value get(size_t position, std::string_view name, const Value& fallback = {}) const {
    const Value* value = find(position, name);
    return value == nullptr ? fallback : *value;
  }

  const Value& require(size_t position, std::string_view name) const {
    const Value* value = find(position, name);
    if (value == nullptr) fail("the argument '" + std::string(name) + "' is missing");
    return *value;
  }

  Items positional;
  Members named;
};

// A filter, a test or a method, each of which acts on a subject.
struct Builtin {
  static constexpr std::string_view kAnyArguments = "*";

  // Refuses arguments beyond `parameters`, so that none is ever ignored.
  Value call(const Value& subject, const Arguments& arguments) const;

  std::string_view name;
  std::string_view parameters;  // Their names, with spaces between.
  Value (*run)(const Value& subject, const Arguments& arguments);
};

// nullptr if there is none of that name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

}  // namespace lorafleet::text::jinja
