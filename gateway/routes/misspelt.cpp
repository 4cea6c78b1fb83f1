// The fields are those that the OpenAPI document lists for the routes that generate.
#include "gateway/routes/misspelt.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/strings/suggest.h"
#include "gateway/api/error.h"
#include "gateway/api/json_text.h"
#include "gateway/openapi/document.h"
#include "gateway/routes/table.h"

namespace lorafleet::gateway {
namespace {

// Short names of other servers, such as top_a, are one letter from ours.
constexpr size_t kLeastBytesWithSlips = 6;
constexpr int kMostUnknownFields = 32;

std::set<std::string> documented_fields() {
  const nlohmann::json document = nlohmann::json::parse(openapi_json());
  std::set<std::string> fields;
  for (const Route& route : api_routes()) {
    if (!route.generates) continue;
    nlohmann::json schema = document["paths"][std::string(route.path)]["post"]["requestBody"]["content"]
                                    ["application/json"]["schema"];
    if (schema.contains("$ref"))
      schema = document.at(nlohmann::json::json_pointer(schema["$ref"].get<std::string>().substr(1)));
    for (const auto& field : schema.at("properties").items()) fields.insert(field.key());
  }
  return fields;
}

}  // namespace

void refuse_misspelt_fields(const Field& body) {
  static const std::set<std::string> kFields = documented_fields();
  int unknown = 0;
  for (const std::string& key : body.keys()) {
    if (kFields.contains(key) || !body[key].present()) continue;
    if (++unknown > kMostUnknownFields) return;
    const std::string_view meant = closest_name(key, kFields);
    if (meant.empty() || (key.size() < kLeastBytesWithSlips && slips_between(key, meant) > 0)) continue;
    throw ApiError(400, fmt::format("there is no field {} (did you mean {}?)", json_string(key), meant), key);
  }
}

}  // namespace lorafleet::gateway
