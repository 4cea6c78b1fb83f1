// The table of formats, and how a template gives its own away.
#include "text/tools/call_format.h"

#include <algorithm>
#include <array>

#include "text/tokenizer.h"

namespace lorafleet::text {
namespace {

constexpr auto kSpellings = std::to_array<CallSpelling>({
    {.format = CallFormat::kDeepseekV3,
     .body = CallBody::kJson,
     .opening = "<｜tool▁calls▁begin｜>",
     .call_opening = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
     .after_name = "\n```json",
     .call_closing = "```<｜tool▁call▁end｜>",
     .closing = "<｜tool▁calls▁end｜>"},
    {.format = CallFormat::kDeepseekV31,
     .body = CallBody::kJson,
     .opening = "<｜tool▁calls▁begin｜>",
     .call_opening = "<｜tool▁call▁begin｜>",
     .after_name = "<｜tool▁sep｜>",
     .call_closing = "<｜tool▁call▁end｜>",
     .closing = "<｜tool▁calls▁end｜>"},
    {.format = CallFormat::kGemma,
     .body = CallBody::kGemma,
     .opening = "<|tool_call>",
     .call_opening = "call:",
     .after_name = "{",
     .closing = "<tool_call|>",
     .one_per_section = true},
    {.format = CallFormat::kGlm,
     .body = CallBody::kXml,
     .opening = "<tool_call>",
     .call_closing = "</tool_call>",
     .one_per_section = true,
     .xml = {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}},
    {.format = CallFormat::kGranite,
     .body = CallBody::kObject,
     .opening = "<|tool_call|>",
     .list_opening = "[",
     .separator = ",",
     .closing = "]"},
    {.format = CallFormat::kHarmony,
     .body = CallBody::kJson,
     .opening = "<|channel|>commentary to=",
     .call_opening = "functions.",
     .after_name = "<|constrain|>json<|message|>",
     .one_per_section = true,
     .ends_reply = true,
     .gap_after_name = true},
    {.format = CallFormat::kKimi,
     .body = CallBody::kJson,
     .opening = "<|tool_calls_section_begin|>",
     .call_opening = "<|tool_call_begin|>functions.",
     .after_name = "<|tool_call_argument_begin|>",
     .call_closing = "<|tool_call_end|>",
     .closing = "<|tool_calls_section_end|>",
     .numbered = true},
    {.format = CallFormat::kHermes,
     .body = CallBody::kObject,
     .opening = "<tool_call>",
     .closing = "</tool_call>",
     .one_per_section = true},
    {.format = CallFormat::kLlama3,
     .body = CallBody::kObject,
     .opening = "<|python_tag|>",
     .separator = ";",
     .arguments_key = "parameters"},
    {.format = CallFormat::kMistral,
     .body = CallBody::kObject,
     .opening = "[TOOL_CALLS]",
     .list_opening = "[",
     .separator = ",",
     .closing = "]",
     .short_ids = true},
    {.format = CallFormat::kMistralNamed,
     .body = CallBody::kJson,
     .opening = "[TOOL_CALLS]",
     .id_marker = "[CALL_ID]",
     .after_name = "[ARGS]",
     .one_per_section = true,
     .short_ids = true},
    {.format = CallFormat::kPythonic,
     .body = CallBody::kPython,
     .opening = "[",
     .after_name = "(",
     .separator = ",",
     .closing = "]"},
    {.format = CallFormat::kQwenXml,
     .body = CallBody::kXml,
     .opening = "<tool_call>",
     .call_opening = "<function=",
     .after_name = ">",
     .call_closing = "</function>",
     .closing = "</tool_call>",
     .one_per_section = true,
     .xml = {"<parameter=", ">", "", "</parameter>", "\n"}},
});

constexpr std::array kThinkingFormats = {kThinkTags, kMistralThinking, kGemmaThinking};
constexpr std::string_view kHarmonyChannel = "<|channel|>";

}  // namespace

const CallSpelling& spelling_of(CallFormat format) {
  return *std::ranges::find(kSpellings, format, &CallSpelling::format);
}

std::optional<CallFormat> call_format_of(std::string_view source) {
  using enum CallFormat;
  const auto has = [source](std::string_view text) { return source.find(text) != source.npos; };
  const auto opens = [&](CallFormat format) { return has(spelling_of(format).opening); };
  if (opens(kMistral)) return has(spelling_of(kMistralNamed).after_name) ? kMistralNamed : kMistral;
  if (opens(kDeepseekV3)) return has("```json") ? kDeepseekV3 : kDeepseekV31;
  if (has(kHarmonyChannel)) return kHarmony;
  for (const CallFormat format : {kGemma, kGranite, kKimi}) {
    if (opens(format)) return format;
  }
  if (opens(kHermes) && has(spelling_of(kGlm).xml.key_opening)) return kGlm;
  if (opens(kHermes)) return has(spelling_of(kQwenXml).call_opening) ? kQwenXml : kHermes;
  if (has("[func_name1(")) return kPythonic;  // Llama 3.2's and 4's instruction to the model.
  if (opens(kLlama3) || (has("ipython") && has("parameters"))) return kLlama3;
  return std::nullopt;
}

std::vector<std::string> unmarked_starts(CallFormat format, std::span<const std::string> tool_names) {
  if (format == CallFormat::kLlama3) return {R"({ "name")", R"({ "type" : "function")"};
  std::vector<std::string> starts;
  if (format != CallFormat::kPythonic) return starts;
  for (const std::string& name : tool_names) starts.push_back("[ " + name + "(");
  return starts;
}

std::optional<ThinkingFormat> thinking_format_of(std::string_view source) {
  if (source.find(kHarmonyChannel) != source.npos) return kHarmonyThinking;
  if (source.find(kGraniteThinking.answer_opening) != source.npos &&
      source.find(kGraniteThinking.opening) != source.npos)
    return kGraniteThinking;
  for (const ThinkingFormat& format : kThinkingFormats) {
    if (source.find(format.opening) != source.npos || source.find(format.closing) != source.npos)
      return format;
  }
  return std::nullopt;
}

bool is_marker(const Tokenizer& tokenizer, std::string_view token) {
  const auto holds = [token](std::string_view text) { return text.find(token) != text.npos; };
  const auto in_calls = [&](const CallSpelling& one) {
    return std::ranges::any_of(std::array{one.opening, one.call_opening, one.id_marker, one.after_name,
                                          one.call_closing, one.closing, one.xml.key_opening,
                                          one.xml.key_closing, one.xml.value_opening, one.xml.value_closing},
                               holds);
  };
  const auto in_thinking = [&](const ThinkingFormat& one) {
    return holds(one.opening) || holds(one.closing);
  };
  if (token.size() <= 2) return false;
  // Other models have such tokens as <|end|> too, with another meaning.
  if (in_thinking(kHarmonyThinking)) return tokenizer.token_id(kHarmonyChannel).has_value();
  return holds(kGemmaQuote) || std::ranges::any_of(kSpellings, in_calls) ||
         std::ranges::any_of(kThinkingFormats, in_thinking);
}

}  // namespace lorafleet::text
