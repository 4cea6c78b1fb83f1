// What --json prints: one object, on one line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/client/adapters/verdict.h"

namespace lorafleet::cli::client {

// A JSON string. Bytes that are not UTF-8 are replaced.
std::string json_text(const std::string& text);
std::string json_list(const std::vector<std::string>& texts);
// An array of the SDK's values, each as the server sent it.
template <class Value>
std::string json_objects(const std::vector<Value>& values) {
  std::string text;
  for (const Value& value : values) text += (text.empty() ? "" : ",") + value.json;
  return "[" + text + "]";
}
// {"adapters": [...]}
std::string json_verdicts(const std::vector<Verdict>& verdicts);

}  // namespace lorafleet::cli::client
