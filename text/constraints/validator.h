// Checks a finished value against a JSON schema. A grammar cannot hold every keyword, so this has the last
// word.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace lorafleet::text {

// Throws InputError with the reason, unless the pattern is well-formed.
void require_pattern(const std::string& pattern);

// Immutable, and copies share the schema. `format` is an annotation. The work of one check is bounded.
class Validator {
 public:
  explicit Validator(const nlohmann::ordered_json& schema);

  // What is wrong with the JSON text, such as "at /tags: uniqueItems is not met". Nothing if it is valid.
  std::optional<std::string> fault_in(std::string_view text) const;
  // `part` is a schema whose references point into the whole one.
  bool admits(const nlohmann::ordered_json& part, const nlohmann::ordered_json& value) const;

 private:
  std::shared_ptr<const nlohmann::json> schema_;
};

}  // namespace lorafleet::text
