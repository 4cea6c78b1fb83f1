// Named properties come in the schema's order. An open object may then have any others.
#include "text/constraints/value_rules.h"

#include <fmt/format.h>

#include <set>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "text/constraints/grammar.h"
#include "text/constraints/number_rules.h"
#include "text/constraints/schema_screen.h"
#include "text/tools/call_format.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;

// An object's rules, by the next property that may come and the number of members so far.
class MemberRules {
 public:
  MemberRules(Ebnf& ebnf, const Json& schema, const ValueRules::ObjectSyntax& syntax)
      : ebnf_(ebnf),
        syntax_(syntax),
        least_(schema.value("minProperties", 0)),
        most_(schema.value("maxProperties", -1)) {
    const std::set<std::string> required = schema["required"];
    StringRules::Names named;
    for (const auto& [name, value] : schema["properties"].items()) {
      members_.push_back(syntax.named_member(name, value));
      required_.push_back(required.contains(name));
      named.insert(name);
    }
    required_from_.resize(members_.size() + 1);
    for (size_t i = members_.size(); i-- > 0;)
      required_from_[i] = required_from_[i + 1] + (required_[i] ? 1 : 0);
    for (const Json& other : schema["others"])
      others_.push_back(syntax.other_member(other["key"], other["value"], named));
    // So that an optional property which comes out of order can be finished.
    for (int i = 0; i < size() && !others_.empty(); ++i) {
      if (!required_[i]) others_.push_back(members_[i]);
    }
  }

  std::string whole() {
    if (!can_finish(0, 0))
      throw InputError("no object meets a schema's properties and their counts together");
    const std::string object = ebnf_.rule(syntax_.opening + " " + go_on(0, 0, ""));
    for (; !undefined_.empty(); undefined_.pop_front()) {
      const auto [index, count] = undefined_.front();
      ebnf_.define(names_.at({index, count}), next_member(index, count));
    }
    return object;
  }

 private:
  int size() const { return static_cast<int>(members_.size()); }
  bool can_finish(int index, int count) const {
    return (most_ < 0 || count + required_from_[index] <= most_) &&
           (!others_.empty() || count + size() - index >= least_);
  }
  bool can_add(int index, int count) const {
    return can_finish(index, count) && count != most_ && (index < size() || !others_.empty());
  }

  std::string name_of(int index, int count) {
    if (most_ < 0) count = std::min(count, least_);
    const auto [found, is_new] = names_.try_emplace({index, count});
    if (is_new) {
      found->second = ebnf_.declare();
      undefined_.emplace_back(index, count);
    }
    return found->second;
  }

  // What follows the opening or a member.
  std::string go_on(int index, int count, const std::string& separator) {
    std::vector<std::string> choices;
    if (required_from_[index] == 0 && count >= least_) choices.push_back(syntax_.closing);
    if (can_add(index, count)) choices.push_back(separator + " " + name_of(index, count));
    return syntax_.gap + " " + either(choices);
  }

  std::string next_member(int index, int count) {
    if (index == size())
      return ebnf_.rule(either(others_)) + " " + go_on(index, count + 1, syntax_.separator);
    std::vector<std::string> choices;
    if (can_finish(index + 1, count + 1))
      choices.push_back(members_[index] + " " + go_on(index + 1, count + 1, syntax_.separator));
    if (!required_[index] && can_add(index + 1, count)) choices.push_back(name_of(index + 1, count));
    return either(choices);
  }

  Ebnf& ebnf_;
  const ValueRules::ObjectSyntax& syntax_;
  int least_;
  int most_;  // Negative for no limit.
  std::vector<std::string> members_;
  std::vector<bool> required_;
  std::vector<int> required_from_;
  std::vector<std::string> others_;
  std::map<std::pair<int, int>, std::string> names_;
  std::deque<std::pair<int, int>> undefined_;
};

std::string in_single_quotes(std::string_view json) {
  std::string text = "'";
  for (size_t i = 1; i + 1 < json.size(); ++i) {
    if (json[i] == '\'' || (json[i] == '\\' && json[i + 1] != '"')) text += '\\';
    text += json[json[i] == '\\' ? ++i : i];
  }
  return text + '\'';
}

}  // namespace

// As a regular expression the run becomes an automaton, whose masks take half the time of a counted repeat.
std::string ValueRules::gap() const {
  if (notation_ == Notation::kFixedJson) return kNothing;
  return ebnf_.rule(fmt::format(R"(Regex("[ \\n\\r\\t]{{0,{}}}"))", kMaxWhiteSpace));
}

std::string ValueRules::punctuation(char mark) const {
  return notation_ == Notation::kFixedJson ? literal(std::string{mark, ' '})
                                           : literal({&mark, 1}) + " " + gap();
}

std::string ValueRules::constant(const Json& value) const {
  if (value.is_structured()) {
    std::string inside;
    for (const auto& [key, member] : value.items()) {
      if (!inside.empty()) inside += punctuation(',') + " ";
      if (value.is_object()) inside += fmt::format("{} {} {} ", named_key(key), gap(), punctuation(':'));
      inside += constant(member) + " " + gap() + " ";
    }
    return fmt::format(
        value.is_object() ? fmt::runtime(R"("{{" {} {}"}}")") : fmt::runtime(R"("[" {} {}"]")"), gap(),
        inside);
  }
  if (notation_ == Notation::kGemma && value.is_string())
    return literal(fmt::format("{0}{1}{0}", kGemmaQuote, value.get<std::string>()));
  if (notation_ == Notation::kGemma && value.is_null()) return either({literal("null"), literal("None")});
  std::set<std::string> spellings = {literal(value.dump()),
                                     literal(value.dump(-1, ' ', /*ensure_ascii=*/true))};
  if (notation_ == Notation::kPython && !value.is_number()) {
    spellings.insert(literal(value.is_string() ? in_single_quotes(value.dump())
                             : value.is_null() ? "None"
                             : value == true   ? "True"
                                               : "False"));
  }
  return either({spellings.begin(), spellings.end()});
}

std::string ValueRules::value(const Json& schema) {
  if (schema.contains("$ref")) return reference(definition_name(schema));
  if (schema.contains("enum") || schema.contains("anyOf")) {
    std::vector<std::string> choices;
    for (const Json& member : schema.value("enum", Json::array())) choices.push_back(constant(member));
    for (const Json& branch : schema.value("anyOf", Json::array())) choices.push_back(value(branch));
    return ebnf_.rule(either(choices));
  }
  const std::string type = schema.value("type", "");
  if (type == "object") return json_object(schema);
  if (type == "array") return array(schema);
  if (type == "integer" || type == "number") return number_rule(ebnf_, schema);
  if (type == "boolean") return ebnf_.rule(constant(true) + " | " + constant(false));
  if (type == "null") return constant(nullptr);
  if (type != "string") return any_value();
  if (notation_ == Notation::kGemma)
    return ebnf_.rule(literal(kGemmaQuote) + " " + strings_.raw(schema, kGemmaQuote));
  const std::string quoted = strings_.quoted(schema, '"');
  return ebnf_.rule(notation_ == Notation::kPython ? quoted + " | " + strings_.quoted(schema, '\'') : quoted);
}

// Definitions are written one after another, since a chain of them may be too long for the stack.
std::string ValueRules::reference(const std::string& name) {
  const auto [found, is_new] = references_.try_emplace(name);
  if (!is_new) return found->second;
  found->second = ebnf_.declare();
  undefined_.push_back(name);
  if (undefined_.size() > 1) return found->second;
  for (; !undefined_.empty(); undefined_.pop_front())
    ebnf_.define(references_.at(undefined_.front()), value(definitions_.at(undefined_.front())));
  return found->second;
}

std::string ValueRules::any_value() {
  if (!any_value_.empty()) return any_value_;
  any_value_ = ebnf_.declare();
  std::vector<std::string> choices = {value(any_object()),
                                      value({{"type", "array"}, {"items", Json::object()}})};
  for (const char* type : {"string", "number", "boolean", "null"}) choices.push_back(value({{"type", type}}));
  ebnf_.define(any_value_, either(choices));
  return any_value_;
}

std::string ValueRules::array(const Json& schema) {
  const Json prefix = schema.value("prefixItems", Json::array());
  const auto first = static_cast<int>(prefix.size());
  const int least = schema.value("minItems", 0);
  const int most = schema["items"] == false ? first : schema.value("maxItems", -1);
  const std::string closing = R"("]")";
  // `rest` is what may follow the first `count` items and the gap after them.
  const auto after = [&](int count, const std::string& item, const std::string& rest) {
    const std::string more = fmt::format("{} {} {} {}", count > 0 ? punctuation(',') : "", item, gap(), rest);
    return ebnf_.rule(count >= least ? closing + " | " + more : more);
  };
  std::string rest = closing;
  if (most != first) {
    const std::string item = value(schema["items"]);
    const std::string further = ebnf_.rule(fmt::format("{} {} {}", punctuation(','), item, gap()));
    rest = after(first, item,
                 repeated(further, std::max(least - first - 1, 0), most - first - 1) + " " + closing);
  }
  for (int count = first; count-- > 0;) rest = after(count, value(prefix[count]), rest);
  return ebnf_.rule(fmt::format(R"("[" {} {})", gap(), rest));
}

std::string ValueRules::named_key(const std::string& name) const {
  return notation_ == Notation::kGemma ? literal(name) : constant(name);
}

// In Gemma's notation it includes the colon.
std::string ValueRules::other_key(const Json& schema, const StringRules::Names& taken) {
  if (notation_ == Notation::kGemma) {
    const CharSet later = ~(CharSet(0, 0x1F) | CharSet::of(":,{}[]<>"));
    return strings_.word_except(taken, ~(~later | CharSet::of(" ")), later, ":");
  }
  if (taken.empty() || schema != Json{{"type", "string"}}) return value(schema);
  const std::string quoted = strings_.quoted_except(taken, '"');
  return notation_ == Notation::kPython ? either({quoted, strings_.quoted_except(taken, '\'')}) : quoted;
}

std::string ValueRules::json_object(const Json& schema) {
  const auto member = [this](const std::string& key, const Json& of_value) {
    return fmt::format("{} {} {} {}", key, gap(), punctuation(':'), value(of_value));
  };
  return object(
      schema,
      {R"("{")", gap(), punctuation(','), R"("}")",
       [&](const std::string& name, const Json& of_value) { return member(named_key(name), of_value); },
       [&](const Json& key, const Json& of_value, const StringRules::Names& taken) {
         const std::string any = other_key(key, taken);
         return notation_ == Notation::kGemma ? any + " " + value(of_value) : member(any, of_value);
       }});
}

std::string ValueRules::object(const Json& schema, const ObjectSyntax& syntax) {
  return MemberRules(ebnf_, schema, syntax).whole();
}

std::string schema_grammar(const Json& schema) {
  Ebnf ebnf;
  const Json definitions = schema.value("$defs", Json::object());
  ValueRules rules(ebnf, definitions,
                   schema.contains(kFixedSpacing) ? Notation::kFixedJson : Notation::kJson);
  return ebnf.text(rules.value(schema));
}

}  // namespace lorafleet::text
