// The OpenAPI document, which is written as the YAML files of this folder.
//
// They are OpenAPI 3.1, with `schemas` at the top and these short forms:
//   in a schema      is: NAME       a reference to another schema
//                    always: FIELDS an object's required fields
//                    maybe: FIELDS  its fields that may be absent or null
//   in an operation  takes, gives   the JSON schemas of its body and its 200
//                    query: FIELDS  its query's parameters
//                    errors: [N...] its statuses besides those that any call may get
// FIELDS is a map from names to schemas, or a list of such maps. `anchors` holds what a file uses twice.
#pragma once

#include <string>
#include <string_view>

#include "gateway/api/call.h"

namespace lorafleet::gateway {

inline constexpr std::string_view kOpenapiPath = "/openapi.json";

struct OpenapiSource {
  std::string_view version;
  std::string_view yaml;
};

OpenapiSource openapi_source();  // embed.cmake defines it.

// The route that serves an operation, whose path may have a {parameter}; null if there is none.
const Route* route_of(std::string_view method, std::string_view path);

const std::string& openapi_json();

void show_openapi(const Services& services, const Call& call);
void show_version(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
