// Parses a stack of adapters.
#include "config/stack.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "config/values.h"

namespace lorafleet::config {
namespace {

StackItem parse_item(std::string_view text) {
  const size_t colon = text.rfind(':');
  StackItem item{.name = std::string(trim(text.substr(0, colon)))};
  if (item.name.empty()) throw InputError("a stack is NAME[:STRENGTH],..., and this one has an empty name");
  if (colon == std::string_view::npos) return item;
  const std::string_view number = trim(text.substr(colon + 1));
  const auto [end, error] = std::from_chars(number.begin(), number.end(), item.strength);
  if (error != std::errc{} || end != number.end() || !std::isfinite(item.strength)) {
    throw InputError(fmt::format("the strength of '{}' must be a number, not '{}'", item.name, number));
  }
  return item;
}

}  // namespace

std::vector<StackItem> parse_stack(std::string_view text) {
  std::vector<StackItem> stack;
  if (trim(text).empty()) return stack;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(',', begin), text.size());
    stack.push_back(parse_item(text.substr(begin, end - begin)));
    begin = end + 1;
  }
  return stack;
}

}  // namespace lorafleet::config
