// The ways in which models write tool calls and thinking. Parsers and grammars both follow these
// descriptions.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::text {

class Tokenizer;

enum class CallFormat : uint8_t {
  kDeepseekV3,
  kDeepseekV31,
  kGemma,
  kGlm,
  kGranite,
  kHarmony,
  kHermes,
  kKimi,
  kLlama3,
  kMistral,
  kMistralNamed,
  kPythonic,
  kQwenXml,
};

enum class CallBody : uint8_t {
  kObject,  // {"name": "f", ARGUMENTS_KEY: {...}}
  // The others are the name, `after_name` and then the arguments.
  kJson,    // {"a": 1}
  kXml,     // Keys and values between XmlMarks.
  kGemma,   // a:1,b:<|"|>text<|"|>}
  kPython,  // a=1)
};

struct XmlMarks {
  std::string_view key_opening;
  std::string_view key_closing;
  std::string_view value_opening;
  std::string_view value_closing;
  std::string_view padding;  // On both sides of a value.
};

// A section of calls is: opening list_opening CALL (separator CALL)* closing
// and a CALL is:         call_opening BODY call_closing
// A little white space may lie between the parts.
struct CallSpelling {
  CallFormat format;
  CallBody body;
  std::string_view opening;
  std::string_view list_opening;
  std::string_view call_opening;
  std::string_view id_marker;   // It may follow the name, with an id after it.
  std::string_view after_name;  // If it is empty, a mark follows the name.
  std::string_view call_closing;
  std::string_view separator;
  std::string_view closing;
  std::string_view arguments_key = "arguments";
  bool one_per_section = false;  // A further call starts with `opening` again.
  bool short_ids = false;        // Its templates take only ids of nine letters or digits.
  bool numbered = false;         // A colon and a number follow the name.
  bool ends_reply = false;       // So there is one call at most.
  bool gap_after_name = false;
  XmlMarks xml;
};

inline constexpr std::string_view kGemmaQuote = "<|\"|>";

const CallSpelling& spelling_of(CallFormat format);

// The format that a chat template writes, from its Jinja text.
std::optional<CallFormat> call_format_of(std::string_view source);

// For a format whose calls have no marker: how a reply that is a call begins. A space stands for any white
// space, or none.
std::vector<std::string> unmarked_starts(CallFormat format, std::span<const std::string> tool_names);
// Whether `opening` is ordinary text, which only one of those starts makes a call.
inline bool has_plain_opening(CallFormat format) { return spelling_of(format).opening.size() == 1; }

struct ThinkingFormat {
  std::string_view opening;
  std::string_view closing;
  // These may frame an answer that is no call.
  std::string_view answer_opening;
  std::string_view answer_closing;
  bool always_opens_answer = false;
};

inline constexpr ThinkingFormat kThinkTags = {"<think>", "</think>"};
inline constexpr ThinkingFormat kMistralThinking = {"[THINK]", "[/THINK]"};
inline constexpr ThinkingFormat kGemmaThinking = {"<|channel>thought", "<channel|>"};
inline constexpr ThinkingFormat kGraniteThinking = {"<think>", "</think>", "<response>", "</response>"};
inline constexpr ThinkingFormat kHarmonyThinking = {
    "<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "<|channel|>final<|message|>", "", true};

std::optional<ThinkingFormat> thinking_format_of(std::string_view source);

// Whether a special token frames calls or thinking, so that grammars and parsers must see its text.
bool is_marker(const Tokenizer& tokenizer, std::string_view token);

}  // namespace lorafleet::text
