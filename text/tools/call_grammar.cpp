// Where the format allows it, all tools form one JSON schema, so that they share the rules of JSON itself.
#include "text/tools/call_grammar.h"

#include <map>

#include "text/tools/markers.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;
using Parts = std::vector<Json>;

// The start of a reply, up to where it can no longer be a bare call of Llama 3's.
constexpr std::string_view kNoLlamaCall =
    R"([ \n\r\t]*([^ \n\r\t{<]|<[^|]|\{[ \n\r\t]*([^ \n\r\t"]|"([^n]|n[^a]|na[^m]|nam[^e]|name[^"]))))";

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json pattern(std::string_view regex) { return {{"type", "regex"}, {"pattern", regex}}; }
Json sequence(const Parts& parts) { return {{"type", "sequence"}, {"elements", parts}}; }
Json either(const Parts& parts) { return {{"type", "or"}, {"elements", parts}}; }
Json maybe(const Json& part) { return {{"type", "optional"}, {"content", part}}; }
Json gap() { return pattern("[ \\n]{0,2}"); }

Json tag(std::string_view opening, const Json& content) {
  return {{"type", "tag"}, {"begin", opening}, {"content", content}, {"end", ""}};
}

Json one_or_more(std::string_view opening, const Json& content, std::string_view separator) {
  return {{"type", "tags_with_separator"},
          {"tags", Json::array({tag(opening, content)})},
          {"separator", separator},
          {"at_least_one", true}};
}

Json json_of(const Json& schema) {
  const int spaces = schema.contains(kFixedSpacing) ? 1 : kMaxWhiteSpace;
  return {{"type", "json_schema"}, {"json_schema", schema}, {"max_whitespace_cnt", spaces}};
}

ScreenedSchema call_schema(std::span<const Callable> tools, const std::string& arguments_key) {
  ScreenedSchema all{{{"anyOf", Json::array()}}, Json::object()};
  // Tools with the same arguments, as those that are not strict have, cost no more to compile than one.
  std::map<std::string, size_t> branches;
  for (const Callable& tool : tools) {
    const auto [branch, is_new] = branches.try_emplace(tool.arguments.schema.dump(), branches.size());
    if (is_new) {
      const Json properties = {{"name", {{"enum", Json::array()}}}, {arguments_key, tool.arguments.schema}};
      all.schema["anyOf"].push_back({{"type", "object"},
                                     {"properties", properties},
                                     {"required", Json::array({"name", arguments_key})}});
      all.definitions.update(tool.arguments.definitions);
    }
    all.schema["anyOf"][branch->second]["properties"]["name"]["enum"].push_back(tool.name);
  }
  return all;
}

// What follows the opening marker, up to the next one.
Json after_opening(CallFormat format, std::span<const Callable> tools, CallCount count) {
  if (format == CallFormat::kMistralNamed) {
    Parts calls;
    for (const Callable& tool : tools)
      calls.push_back(
          sequence({literal(tool.name + std::string(kMistralArguments)), json_of(tool.arguments.whole())}));
    return either(calls);
  }
  ScreenedSchema call = call_schema(tools, format == CallFormat::kLlama3 ? "parameters" : "arguments");
  if (format == CallFormat::kHermes)
    return sequence({gap(), json_of(call.whole()), gap(), literal(kHermesClosing)});
  if (format == CallFormat::kLlama3)
    return count == CallCount::kOne ? json_of(call.whole()) : one_or_more("", json_of(call.whole()), "; ");
  call.schema = Json{{"type", "array"}, {"items", call.schema}, {"minItems", 1}};
  if (count == CallCount::kOne) call.schema["maxItems"] = 1;
  return sequence({gap(), json_of(call.whole())});
}

}  // namespace

Json only_calls(CallFormat format, std::span<const Callable> tools, CallCount count) {
  const Json opening = literal(opening_marker(format));
  const Json rest = after_opening(format, tools, count);
  if (format == CallFormat::kLlama3) return sequence({maybe(opening), rest});
  if (format == CallFormat::kMistral || count == CallCount::kOne) return sequence({opening, rest});
  return one_or_more(opening_marker(format), rest, format == CallFormat::kHermes ? "\n" : "");
}

Json text_without_calls(CallFormat format) {
  const Json text = {{"type", "any_text"}, {"excludes", Json::array({opening_marker(format)})}};
  return format == CallFormat::kLlama3 ? maybe(sequence({pattern(kNoLlamaCall), text})) : text;
}

Json text_or_calls(CallFormat format, std::span<const Callable> tools, CallCount count) {
  if (format == CallFormat::kLlama3)
    return either({text_without_calls(format), sequence({gap(), only_calls(format, tools, count)})});
  const Json call = tag(opening_marker(format), after_opening(format, tools, count));
  return {{"type", "triggered_tags"},
          {"triggers", Json::array({opening_marker(format)})},
          {"tags", Json::array({call})}};
}

Json answer_or_calls(GrammarKind kind, const std::string& answer, CallFormat format,
                     std::span<const Callable> tools, CallCount count) {
  const Json grammar = {
      {"type", "grammar"}, {"grammar", answer}, {"syntax", is_ebnf(answer) ? "ebnf" : "lark"}};
  const Json own = kind == GrammarKind::kJsonSchema ? json_of(Json::parse(answer))
                   : kind == GrammarKind::kRegex    ? pattern(answer)
                                                    : grammar;
  return either({own, only_calls(format, tools, count)});
}

std::string structural_tag(const Json& format) {
  return Json{{"type", "structural_tag"}, {"format", format}}.dump();
}

}  // namespace lorafleet::text
