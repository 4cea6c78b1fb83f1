// Schemas whose top level has only keywords that a grammar can use, and no $ref or allOf.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace lorafleet::text {

// Throws InputError: "at PLACE: WHY".
[[noreturn]] void refuse_schema(const std::string& place, const std::string& why);

// The JSON pointer of a $ref that starts with #.
std::string pointer_in(std::string_view reference);

// Makes flat schemas from the parts of one document.
class Flattener {
 public:
  using Json = nlohmann::ordered_json;

  explicit Flattener(const Json& document) : document_(document) {}

  // Also checks the type of each keyword's value. `type` is then a list.
  Json flatten(const Json& schema, const std::string& place, int depth = 0);
  const Json& resolve(const std::string& reference, const std::string& place) const;
  // Refuses the document once this much has been read of it, since references can multiply it without end.
  void charge(size_t bytes);

 private:
  const Json& document_;
  size_t charged_ = 0;
};

// Whether a grammar can use the keyword.
bool is_assertion(const std::string& keyword);

// The types that are generated for a flat schema. Without `type`, its keywords say what was meant.
std::vector<std::string> generated_types(const nlohmann::ordered_json& flat);
// The members of its `enum` or `const` that are of its types; null if it has neither.
nlohmann::ordered_json listed_values(const nlohmann::ordered_json& flat);

// Whether nothing that is generated for `own` is valid under `other`. To that end it may make `own` require
// the property that tells them apart.
bool make_exclusive(nlohmann::ordered_json& own, const nlohmann::ordered_json& other, Flattener& flattener,
                    const std::string& place);

}  // namespace lorafleet::text
