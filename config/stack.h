// A stack of adapters as it is typed: NAME[:STRENGTH],...
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::config {

struct StackItem {
  std::string name;
  float strength = 1;
  bool operator==(const StackItem&) const = default;
};

// Empty text is an empty stack. Throws InputError.
std::vector<StackItem> parse_stack(std::string_view text);

}  // namespace lorafleet::config
