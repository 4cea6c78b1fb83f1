// Rewrites a JSON schema in the few keywords that value_rules.h turns into a grammar, or refuses it.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>

namespace lorafleet::text {

// It admits what the original does. It may admit more, so the finished text needs a Validator. A schema is
// one of:
//   {} for any value; {"$ref"}; {"anyOf"}; {"enum"}; {"type": "boolean" or "null"};
//   {"type": "object", "properties", "required", "others": [{"key", "value"}], "minProperties",
//   "maxProperties"};
//   {"type": "array", "prefixItems", "items", "minItems", "maxItems"};
//   {"type": "string", "patterns", "minLength", "maxLength"};
//   {"type": "number" or "integer", a lower bound, an upper bound, "multipleOf"}.
struct ScreenedSchema {
  nlohmann::ordered_json schema;       // An object.
  nlohmann::ordered_json definitions;  // What must stand at #/$defs of the schema that holds it.

  nlohmann::ordered_json whole() const;
  // The top level's properties that are strings, each with whether it may also be null.
  std::map<std::string, bool> text_properties() const;
};

nlohmann::ordered_json any_object();
// The key among the definitions that a screened $ref points to.
std::string definition_name(const nlohmann::ordered_json& reference);

// The definitions' names start with `prefix`. Its work is bounded. Throws InputError naming the place and
// keyword.
ScreenedSchema screen_schema(const nlohmann::ordered_json& schema, const std::string& prefix = "d");

}  // namespace lorafleet::text
