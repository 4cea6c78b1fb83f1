// The structural tags that hold a reply to a request's tool_choice, and put thinking before it. Schemas stay
// as they are in them, until the compiler's process calls expand_tag.
#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "text/constraints/grammar.h"
#include "text/constraints/schema_screen.h"
#include "text/tools/call_format.h"
#include "text/tools/thinking.h"

namespace lorafleet::text {

struct Callable {
  std::string name;
  ScreenedSchema arguments;  // No two have definitions of the same name.
};

struct CallOptions {
  CallFormat format = CallFormat::kHermes;
  std::vector<Callable> tools;  // Not empty.
  bool only_one = false;
};

// Each returns a format: a part of a structural tag. Free text never holds `barred`, unless that is empty.
nlohmann::ordered_json any_text(std::string_view barred);
nlohmann::ordered_json only_calls(const CallOptions& calls);
nlohmann::ordered_json text_without_calls(CallFormat format, std::span<const std::string> tool_names,
                                          std::string_view barred);
nlohmann::ordered_json text_or_calls(const CallOptions& calls, std::string_view barred);
// `answer` is a constraint of any kind but a structural tag.
nlohmann::ordered_json answer_format(GrammarKind kind, const std::string& answer);
nlohmann::ordered_json answer_or_calls(const nlohmann::ordered_json& answer, const CallOptions& calls);
// With what must come before an answer that is no call.
nlohmann::ordered_json as_answer(const std::optional<Thinking>& thinking,
                                 const nlohmann::ordered_json& format);
nlohmann::ordered_json after_thinking(const Thinking& thinking, const nlohmann::ordered_json& rest);

std::string structural_tag(const nlohmann::ordered_json& format);

}  // namespace lorafleet::text
