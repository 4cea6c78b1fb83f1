// The ways in which models write tool calls.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/tools/markers.h"

namespace lorafleet::text {

enum class CallFormat : uint8_t {
  kHermes,        // <tool_call>{"name": "f", "arguments": {...}}</tool_call>
  kLlama3,        // {"name": "f", "parameters": {...}}, perhaps after <|python_tag|>
  kMistral,       // [TOOL_CALLS][{"name": "f", "arguments": {...}}]
  kMistralNamed,  // [TOOL_CALLS]f[ARGS]{...}
};

inline bool is_mistral(CallFormat format) {
  return format == CallFormat::kMistral || format == CallFormat::kMistralNamed;
}

inline std::string_view opening_marker(CallFormat format) {
  if (is_mistral(format)) return kMistralOpening;
  return format == CallFormat::kHermes ? kHermesOpening : kLlamaOpening;
}

// The format that a chat template writes, from its Jinja text.
inline std::optional<CallFormat> call_format_of(std::string_view source) {
  const auto has = [source](std::string_view text) { return source.find(text) != source.npos; };
  if (has(kMistralOpening)) return has(kMistralArguments) ? CallFormat::kMistralNamed : CallFormat::kMistral;
  // Qwen3-Coder and GLM put XML between the same tags.
  if (has(kHermesOpening))
    return has("<function=") || has("<arg_key>") ? std::nullopt : std::optional(CallFormat::kHermes);
  if (has(kLlamaOpening) || (has("ipython") && has("parameters"))) return CallFormat::kLlama3;
  return std::nullopt;
}

}  // namespace lorafleet::text
