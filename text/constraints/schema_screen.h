// Rewrites a JSON schema in the keywords that xgrammar enforces, or refuses it. xgrammar itself passes over
// what it cannot enforce, and would then allow text that the schema does not.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace lorafleet::text {

// Whatever xgrammar allows under it is valid under the original. It has no annotations.
struct ScreenedSchema {
  nlohmann::ordered_json schema;       // An object.
  nlohmann::ordered_json definitions;  // What must stand at #/$defs of the schema that holds it.

  nlohmann::ordered_json whole() const;
};

// The definitions' names start with `prefix`. Its work is bounded. Throws InputError naming the place and
// keyword.
ScreenedSchema screen_schema(const nlohmann::ordered_json& schema, const std::string& prefix = "d");

}  // namespace lorafleet::text
