// The formats "value" and "calls" are ours. All others are xgrammar's.
#include "text/tools/call_grammar.h"

#include <map>

#include "text/constraints/ebnf.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;
using Formats = std::vector<Json>;

Json fixed(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json matching(std::string_view regex) { return {{"type", "regex"}, {"pattern", regex}}; }
Json in_order(const Formats& parts) { return {{"type", "sequence"}, {"elements", parts}}; }
Json any_of_formats(const Formats& parts) { return {{"type", "or"}, {"elements", parts}}; }
Json maybe(const Json& part) { return {{"type", "optional"}, {"content", part}}; }

Json excluding(std::initializer_list<std::string_view> texts) {
  Json list = Json::array();
  for (const std::string_view text : texts) {
    if (!text.empty()) list.push_back(text);
  }
  return list;
}

// `whole` is a reply of calls alone. Otherwise it is what follows one opening.
Json calls_format(const CallOptions& calls, bool whole) {
  Json format = {
      {"type", "calls"}, {"spelling", calls.format}, {"only_one", calls.only_one}, {"whole", whole}};
  format["definitions"] = Json::object();
  // Tools with the same arguments, as those that are not strict have, share their rules.
  std::map<std::string, size_t> groups;
  for (const Callable& tool : calls.tools) {
    const auto [group, is_new] = groups.try_emplace(tool.arguments.schema.dump(), groups.size());
    if (is_new) format["groups"].push_back({{"arguments", tool.arguments.schema}});
    format["groups"][group->second]["names"].push_back(tool.name);
    format["definitions"].update(tool.arguments.definitions);
  }
  return format;
}

// A text up to the character at which it parts from all of `starts`. They are ASCII.
std::string parting_from(Ebnf& ebnf, const std::vector<std::string_view>& starts, bool after_gap = false) {
  const CharSet spaces = CharSet::of(" \n\r\t");
  std::map<char, std::vector<std::string_view>> by_first;
  for (const std::string_view start : starts) by_first[start[0]].push_back(start.substr(1));
  if (by_first.contains(' ')) return one_of(spaces) + "* " + parting_from(ebnf, by_first[' '], true);
  CharSet expected = after_gap ? spaces : CharSet();
  std::vector<std::string> choices;
  for (const auto& [first, rests] : by_first) {
    expected = expected | CharSet::of({&first, 1});
    if (std::ranges::count(rests, "") == 0)
      choices.push_back(literal({&first, 1}) + " " + parting_from(ebnf, rests));
  }
  choices.push_back(one_of(~expected));
  return ebnf.rule(either(choices));
}

}  // namespace

Json any_text(std::string_view barred) { return {{"type", "any_text"}, {"excludes", excluding({barred})}}; }

Json only_calls(const CallOptions& calls) { return calls_format(calls, true); }

Json text_without_calls(CallFormat format, std::span<const std::string> tool_names, std::string_view barred) {
  const std::string_view marker = has_plain_opening(format) ? "" : spelling_of(format).opening;
  Json text = {{"type", "any_text"}, {"excludes", excluding({marker, barred})}};
  std::vector<std::string> starts = unmarked_starts(format, tool_names);
  if (starts.empty()) return text;
  for (const Json& excluded : text["excludes"]) starts.push_back(excluded);
  Ebnf ebnf;
  const std::string start = parting_from(ebnf, {starts.begin(), starts.end()}, true);
  return maybe(in_order({{{"type", "grammar"}, {"grammar", ebnf.text(R"([ \n\r\t]* )" + start)}}, text}));
}

Json text_or_calls(const CallOptions& calls, std::string_view barred) {
  std::vector<std::string> names;
  names.reserve(calls.tools.size());
  for (const Callable& tool : calls.tools) names.push_back(tool.name);
  if (!unmarked_starts(calls.format, names).empty()) {
    return any_of_formats({text_without_calls(calls.format, names, barred),
                           in_order({matching("[ \\n]{0,2}"), only_calls(calls)})});
  }
  const std::string_view opening = spelling_of(calls.format).opening;
  const Json section = {
      {"type", "tag"}, {"begin", opening}, {"content", calls_format(calls, false)}, {"end", ""}};
  return {{"type", "triggered_tags"},
          {"triggers", Json::array({opening})},
          {"tags", Json::array({section})},
          {"excludes", excluding({barred})}};
}

Json answer_format(GrammarKind kind, const std::string& answer) {
  if (kind == GrammarKind::kJsonSchema) return {{"type", "value"}, {"schema", Json::parse(answer)}};
  if (kind == GrammarKind::kRegex) return matching(answer);
  return {{"type", "grammar"}, {"grammar", answer}, {"syntax", is_ebnf(answer) ? "ebnf" : "lark"}};
}

Json answer_or_calls(const Json& answer, const CallOptions& calls) {
  return any_of_formats({answer, only_calls(calls)});
}

Json as_answer(const std::optional<Thinking>& thinking, const Json& format) {
  return thinking && thinking->format.always_opens_answer
             ? in_order({fixed(thinking->format.answer_opening), format})
             : format;
}

Json after_thinking(const Thinking& thinking, const Json& rest) {
  Formats block;
  if (!thinking.opened) block = {matching("\\n?"), fixed(thinking.format.opening)};
  Json thought = any_text(thinking.format.closing);
  if (thinking.budget) thought["max_tokens"] = *thinking.budget;
  if (thinking.budget != 0) block.push_back(thought);
  block.push_back(fixed(thinking.format.closing));
  block.push_back(matching("\\n{0,2}"));
  return in_order({thinking.opened ? in_order(block) : maybe(in_order(block)), rest});
}

std::string structural_tag(const Json& format) {
  return Json{{"type", "structural_tag"}, {"format", format}}.dump();
}

}  // namespace lorafleet::text
