// The tokens that frame tool calls. Some tokenizers call them special, yet grammars and parsers must see
// them.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace lorafleet::text {

inline constexpr std::string_view kHermesOpening = "<tool_call>";
inline constexpr std::string_view kHermesClosing = "</tool_call>";
inline constexpr std::string_view kLlamaOpening = "<|python_tag|>";
inline constexpr std::string_view kMistralOpening = "[TOOL_CALLS]";
inline constexpr std::string_view kMistralId = "[CALL_ID]";
inline constexpr std::string_view kMistralArguments = "[ARGS]";

inline bool is_tool_marker(std::string_view token) {
  constexpr std::array kAll = {kHermesOpening,  kHermesClosing, kLlamaOpening,
                               kMistralOpening, kMistralId,     kMistralArguments};
  return std::ranges::find(kAll, token) != kAll.end();
}

}  // namespace lorafleet::text
