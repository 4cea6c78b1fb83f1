// The structural tags that hold a reply to a request's tool_choice.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "text/constraints/grammar.h"
#include "text/constraints/schema_screen.h"
#include "text/tools/call_format.h"

namespace lorafleet::text {

struct Callable {
  std::string name;
  ScreenedSchema arguments;  // No two have definitions of the same name.
};

enum class CallCount : uint8_t { kOne, kSeveral };

// Each returns a format: a part of a structural tag. `tools` is not empty.
nlohmann::ordered_json only_calls(CallFormat format, std::span<const Callable> tools, CallCount count);
nlohmann::ordered_json text_without_calls(CallFormat format);
nlohmann::ordered_json text_or_calls(CallFormat format, std::span<const Callable> tools, CallCount count);
// `answer` is a constraint of its own, of any kind but a structural tag.
nlohmann::ordered_json answer_or_calls(GrammarKind kind, const std::string& answer, CallFormat format,
                                       std::span<const Callable> tools, CallCount count);

std::string structural_tag(const nlohmann::ordered_json& format);

}  // namespace lorafleet::text
