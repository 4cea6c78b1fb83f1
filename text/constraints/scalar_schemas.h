// Screens the schemas of strings and numbers. All take a flat schema, and throw InputError.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace lorafleet::text {

nlohmann::ordered_json screen_string(const nlohmann::ordered_json& flat, const std::string& place);
// `type` is "integer" or "number".
nlohmann::ordered_json screen_number(const nlohmann::ordered_json& flat, const std::string& type,
                                     const std::string& place);

// Copies those of the keywords min`noun` and max`noun` that `flat` has. A maximum over `limit` is left to the
// check of the finished text.
void copy_counts(const nlohmann::ordered_json& flat, const std::string& noun, int limit,
                 const std::string& place, nlohmann::ordered_json& to);

}  // namespace lorafleet::text
