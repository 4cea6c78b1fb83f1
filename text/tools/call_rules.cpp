// All tools of a request are one grammar, so that they share the rules of JSON itself.
#include "text/tools/call_rules.h"

#include <fmt/format.h>

#include "text/constraints/schema_screen.h"
#include "text/constraints/value_rules.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kSmallGap = R"([ \n]{0,2})";

class CallRules {
 public:
  explicit CallRules(const Json& format)
      : format_(format),
        spelling_(spelling_of(format["spelling"].get<CallFormat>())),
        values_(ebnf_, format["definitions"],
                spelling_.body == CallBody::kPython  ? Notation::kPython
                : spelling_.body == CallBody::kGemma ? Notation::kGemma
                                                     : Notation::kJson) {}

  std::string grammar() {
    const bool several = format_["only_one"] == false;
    std::vector<std::string> bodies;
    for (const Json& group : format_["groups"]) bodies.push_back(body(group["names"], group["arguments"]));
    // The reader of XML arguments ends at `call_closing`, and so does their rule.
    const std::string call = ebnf_.rule(literal(spelling_.call_opening) + " " + either(bodies) +
                                        part(spelling_.body == CallBody::kXml ? "" : spelling_.call_closing));
    std::string section = call;
    if (several && !spelling_.one_per_section)
      section += fmt::format(" ({} {} {})*", literal(spelling_.separator), kSmallGap, call);
    section = ebnf_.rule(section + part(spelling_.closing));
    const std::string lead =
        fmt::format("{} {} ", part(spelling_.list_opening), spelling_.ends_reply ? "" : kSmallGap);
    if (format_["whole"] == false) return ebnf_.text(lead + section);

    // With no opening there is no gap either: a line end would rule out an answer, and so force a call.
    const bool needs_opening = unmarked_starts(spelling_.format, {}).empty();
    section = ebnf_.rule(
        fmt::format("({} {}){} {}", literal(spelling_.opening), lead, needs_opening ? "" : "?", section));
    return ebnf_.text(several && spelling_.one_per_section ? fmt::format(R"({0} ("\n"? {0})*)", section)
                                                           : section);
  }

 private:
  static std::string part(std::string_view text) {
    return text.empty() ? "" : fmt::format(" {} {}", kSmallGap, literal(text));
  }

  std::string body(const Json& names, const Json& arguments) {
    if (spelling_.body == CallBody::kObject) return call_object(names, arguments);
    std::vector<std::string> literals;
    for (const Json& name : names) literals.push_back(literal(name.get<std::string>()));
    std::string head = either(literals);
    if (!spelling_.id_marker.empty())
      head += fmt::format(" ({} [a-zA-Z0-9]{{9}})?", literal(spelling_.id_marker));
    if (spelling_.numbered) head += R"( ":" [0-9]{1,6})";
    if (spelling_.gap_after_name) head += R"( " "?)";
    // Its `after_name` opens the object.
    if (spelling_.body == CallBody::kGemma) return head + " " + values_.value(arguments);
    return fmt::format("{} {} {}", head, literal(spelling_.after_name),
                       spelling_.body == CallBody::kJson ? kSmallGap + (" " + values_.value(arguments))
                                                         : members(arguments));
  }

  std::string call_object(const Json& names, const Json& arguments) {
    Json object = {{"type", "object"}, {"others", Json::array()}};
    if (spelling_.format == CallFormat::kLlama3)
      object["properties"]["type"]["enum"] = Json::array({"function"});
    object["properties"]["name"]["enum"] = names;
    object["properties"][spelling_.arguments_key] = arguments;
    if (spelling_.short_ids)
      object["properties"]["id"] = {{"type", "string"}, {"patterns", {"^[a-zA-Z0-9]{9}$"}}};
    object["required"] = Json::array({"name", spelling_.arguments_key});
    return values_.value(object);
  }

  const Json& resolved(const Json& schema) const {
    return schema.contains("$ref") ? format_["definitions"].at(definition_name(schema)) : schema;
  }

  // Arguments that are written one by one, in XML or in Python's way.
  std::string members(const Json& schema) {
    const Json& arguments = resolved(schema);
    if (arguments.contains("anyOf")) {
      std::vector<std::string> branches;
      for (const Json& branch : arguments["anyOf"])
        branches.push_back(members(branch.contains("$ref") ? any_object() : branch));
      return either(branches);
    }
    if (!arguments.contains("properties")) return members(any_object());
    const bool is_xml = spelling_.body == CallBody::kXml;
    const XmlMarks& marks = spelling_.xml;
    const std::string after_key = is_xml ? fmt::format("{}{}", marks.key_closing, marks.padding) : "=";
    const auto member = [&](const std::string& key, const Json& value) {
      return is_xml ? fmt::format("{} {}{} {}", literal(marks.key_opening), key, part(marks.value_opening),
                                  xml_value(value))
                    : key + " " + values_.value(value);
    };
    const CharSet letters = CharSet('a', 'z') | CharSet('A', 'Z') | CharSet('_', '_') | CharSet(0xC0, 0xD7FF);
    const CharSet later = is_xml ? ~(CharSet(0, 0x1F) | CharSet::of("<>")) : letters | CharSet('0', '9');
    return values_.object(
        arguments,
        {kNothing, kSmallGap, is_xml ? kNothing : values_.punctuation(','),
         literal(is_xml ? spelling_.call_closing : ")"),
         [&](const std::string& name, const Json& value) { return member(literal(name + after_key), value); },
         [&](const Json& /*key*/, const Json& value, const StringRules::Names& taken) {
           return member(values_.strings().word_except(taken, is_xml ? later : letters, later, after_key),
                         value);
         }});
  }

  // A string stands as it is. Templates write other values as JSON, or as Python prints them.
  std::string xml_value(const Json& of_value, int depth = 0) {
    constexpr int kMaxBranchDepth = 8;
    const Json& schema = resolved(of_value);
    const std::string end = fmt::format("{}{}", spelling_.xml.padding, spelling_.xml.value_closing);
    if (schema.empty() || depth > kMaxBranchDepth) return values_.strings().raw(Json::object(), end);
    if (schema.value("type", "") == "string") return values_.strings().raw(schema, end);
    std::vector<std::string> choices;
    for (const Json& branch : schema.value("anyOf", Json::array()))
      choices.push_back(xml_value(branch, depth + 1));
    Json listed = schema.value("enum", Json::array());
    if (schema.value("type", "") == "boolean") listed = {true, false};
    if (schema.value("type", "") == "null") listed.push_back(nullptr);
    for (const Json& value : listed) {
      choices.push_back((value.is_string() ? literal(value.get<std::string>()) : values_.constant(value)) +
                        " " + literal(end));
      if (value.is_null() || value.is_boolean())
        choices.push_back(literal((value.is_null() ? "None" : value == true ? "True" : "False") + end));
    }
    return choices.empty() ? values_.value(schema) + " " + literal(end) : either(choices);
  }

  const Json& format_;
  const CallSpelling& spelling_;
  Ebnf ebnf_;
  ValueRules values_;
};

void expand_format(Json& format) {
  if (format["type"] == "value" || format["type"] == "calls") {
    const std::string rules =
        format["type"] == "value" ? schema_grammar(format["schema"]) : CallRules(format).grammar();
    format = {{"type", "grammar"}, {"grammar", rules}};
  }
  if (format.contains("content")) expand_format(format["content"]);
  for (const char* key : {"elements", "tags"}) {
    if (format.contains(key)) std::for_each(format[key].begin(), format[key].end(), expand_format);
  }
}

}  // namespace

std::string expand_tag(const std::string& tag) {
  Json expanded = Json::parse(tag);
  expand_format(expanded["format"]);
  return expanded.dump();
}

}  // namespace lorafleet::text
