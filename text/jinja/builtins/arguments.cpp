// Checks a call's arguments against a built-in's parameters.
#include "text/jinja/builtins/arguments.h"

#include <fmt/core.h>

#include <algorithm>

namespace lorafleet::text::jinja {

Value Builtin::call(const Value& subject, const Arguments& arguments) const {
  if (parameters == kAnyArguments) return run(subject, arguments);
  const size_t most = parameters.empty() ? 0 : std::ranges::count(parameters, ' ') + 1;
  const size_t given = arguments.positional.size() + arguments.named.size();
  if (given > most) fail(fmt::format("'{}' with {} arguments is not supported", name, given));
  for (const auto& [key, value] : arguments.named) {
    if (fmt::format(" {} ", parameters).find(fmt::format(" {} ", key.as_string())) == std::string::npos) {
      fail(fmt::format("the argument '{}' of '{}' is not supported", key.as_string(), name));
    }
  }
  return run(subject, arguments);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

}  // namespace lorafleet::text::jinja
