// The rules for a value under its screened schema, written as JSON or in a notation close to it.
#pragma once

#include <deque>
#include <functional>

#include "text/constraints/string_rules.h"

namespace lorafleet::text {

enum class Notation : uint8_t {
  kJson,
  kFixedJson,  // One space after each comma and colon, and no other.
  kPython,     // JSON, and also single quotes, True, False and None.
  kGemma,      // Bare keys, strings as they are between kGemmaQuote, and also None.
};

class ValueRules {
 public:
  using Json = nlohmann::ordered_json;

  // How an object is written. The texts are expressions.
  struct ObjectSyntax {
    std::string opening;
    std::string gap;  // It may follow the opening and each member.
    std::string separator;
    std::string closing;
    std::function<std::string(const std::string& name, const Json& value)> named_member;
    // Its key should be none of `taken`, or it would let a named property have any value.
    std::function<std::string(const Json& key, const Json& value, const StringRules::Names& taken)>
        other_member;
  };

  // `definitions` are those that the schemas refer to, and outlive this.
  ValueRules(Ebnf& ebnf, const Json& definitions, Notation notation)
      : ebnf_(ebnf), definitions_(definitions), notation_(notation), strings_(ebnf) {}

  // These throw InputError for a schema that no value meets.
  std::string value(const Json& schema);
  std::string object(const Json& schema, const ObjectSyntax& syntax);
  std::string constant(const Json& value) const;

  std::string gap() const;
  std::string punctuation(char mark) const;  // A comma or a colon, and the gap after it.
  StringRules& strings() { return strings_; }

 private:
  std::string reference(const std::string& name);
  std::string any_value();
  std::string array(const Json& schema);
  std::string named_key(const std::string& name) const;
  std::string other_key(const Json& schema, const StringRules::Names& taken);
  std::string json_object(const Json& schema);

  Ebnf& ebnf_;
  const Json& definitions_;
  Notation notation_;
  StringRules strings_;
  std::string any_value_;
  std::map<std::string, std::string> references_;
  std::deque<std::string> undefined_;  // The definitions whose rules are still to be written.
};

// The EBNF of a screened schema that holds its definitions under $defs.
std::string schema_grammar(const nlohmann::ordered_json& schema);

}  // namespace lorafleet::text
