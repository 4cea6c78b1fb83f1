// How replies are read. Fields that a reader does not know are ignored.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace lorafleet::sdk {

using Json = nlohmann::ordered_json;

inline std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Null if it is absent too.
inline const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

template <class Value>
void take(const Json& object, const char* key, Value& field) {
  if (const Json& value = member(object, key); !value.is_null()) value.get_to(field);
}

// Gives nothing for a body of another shape.
template <class Convert>
auto read(std::string_view body, const Convert& convert) -> std::optional<decltype(convert(Json()))> {
  try {
    return convert(Json::parse(body));
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace lorafleet::sdk
