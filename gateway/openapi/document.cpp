// Spells out the short forms, and takes each operation's role from the route table.
#include "gateway/openapi/document.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/yaml.h"
#include "gateway/api/error.h"
#include "gateway/routes/table.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;

// Null if there is no such key.
Json take(Json& object, const char* key) {
  Json value = object.value(key, Json());
  object.erase(key);
  return value;
}

Json fields_in(const Json& maps) {
  if (maps.is_object()) return maps;
  Json fields = Json::object();
  for (const Json& map : maps) fields.update(map);
  return fields;
}

Json or_null(Json schema) {
  if (schema.contains("anyOf")) {
    schema["anyOf"].push_back({{"type", "null"}});
    return schema;
  }
  if (!schema.value("type", Json()).is_string())
    return {{"anyOf", Json::array({schema, {{"type", "null"}}})}};
  schema["type"] = Json::array({schema["type"], "null"});
  if (schema.contains("enum")) schema["enum"].push_back(nullptr);
  return schema;
}

Json full_schema(Json schema) {
  if (!schema.is_object()) return schema;
  if (const Json name = take(schema, "is"); !name.is_null())
    schema["$ref"] = "#/components/schemas/" + name.get<std::string>();
  for (const char* key : {"items", "additionalProperties"}) {
    if (schema.contains(key)) schema[key] = full_schema(schema[key]);
  }
  if (schema.contains("anyOf")) std::ranges::transform(schema["anyOf"], schema["anyOf"].begin(), full_schema);
  const Json always = fields_in(take(schema, "always"));
  const Json maybe = fields_in(take(schema, "maybe"));
  if (!always.empty() || !maybe.empty()) schema["type"] = "object";
  for (const auto& field : always.items()) {
    schema["properties"][field.key()] = full_schema(field.value());
    schema["required"].push_back(field.key());
  }
  for (const auto& field : maybe.items())
    schema["properties"][field.key()] = or_null(full_schema(field.value()));
  return schema;
}

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

void spell_out(Json& operation, const Route* route, const Json& errors) {
  if (const Json schema = take(operation, "takes"); !schema.is_null()) {
    operation["requestBody"]["required"] = true;
    operation["requestBody"]["content"]["application/json"]["schema"] = full_schema(schema);
  }
  if (const Json schema = take(operation, "gives"); !schema.is_null())
    operation["responses"]["200"]["content"]["application/json"]["schema"] = full_schema(schema);
  operation["responses"]["200"].emplace("description", "Done");
  const Json query = fields_in(take(operation, "query"));
  for (const auto& field : query.items())
    operation["parameters"].push_back({{"name", field.key()}, {"in", "query"}, {"schema", field.value()}});

  Json statuses = take(operation, "errors");
  if (route != nullptr && !operation.contains("security")) {
    operation["x-least-role"] = config::kRoleNames.at(static_cast<size_t>(route->role));
    operation["parameters"].push_back({{"$ref", "#/components/parameters/tenant"}});
    for (const int status : {400, 401, 403, 413, 429, 431, 503}) statuses.push_back(status);
  }
  std::sort(statuses.begin(), statuses.end());
  for (const Json& status : statuses) {
    Json& response = operation["responses"][status.dump()];
    response["description"] = errors.at(status.dump());
    response["content"]["application/json"]["schema"] = full_schema({{"is", "Error"}});
  }
}

std::string write_document() {
  Json document = {{"openapi", "3.1.0"}};
  for (const YAML::Node& part : YAML::LoadAll(std::string(openapi_source().yaml)))
    document.update(json_from_yaml(part), /*merge_objects=*/true);
  document.erase("anchors");
  document["info"]["version"] = openapi_source().version;
  const Json errors = take(document, "errors");
  const Json schemas = take(document, "schemas");
  for (const auto& schema : schemas.items())
    document["components"]["schemas"][schema.key()] = full_schema(schema.value());
  for (const auto& path : document["paths"].items()) {
    for (const auto& member : path.value().items()) {
      if (member.key() != "parameters")
        spell_out(member.value(), route_of(upper_case(member.key()), path.key()), errors);
    }
  }
  return document.dump();
}

}  // namespace

const Route* route_of(std::string_view method, std::string_view path) {
  const auto found = std::ranges::find_if(api_routes(), [&](const Route& route) {
    return route.method == method && route.path == path.substr(0, path.find('{'));
  });
  return found == api_routes().end() ? nullptr : &*found;
}

const std::string& openapi_json() {
  static const std::string kDocument = write_document();
  return kDocument;
}

void show_version(const Services& /*services*/, const Call& call) {
  call.exchange->reply(json_response(Json{{"version", openapi_source().version}}.dump()));
}

void show_openapi(const Services& /*services*/, const Call& call) {
  call.exchange->reply(json_response(openapi_json()));
}

}  // namespace lorafleet::gateway
