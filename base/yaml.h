// Turns YAML into JSON. Whoever includes this links yaml-cpp.
#pragma once

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

namespace lorafleet {

inline nlohmann::ordered_json json_from_yaml(const YAML::Node& node) {
  using Value = nlohmann::ordered_json;
  if (node.IsScalar()) {
    const std::string& text = node.Scalar();
    if (node.Tag() != "?") return text;  // It was in quotes.
    if (text == "True" || text == "False") return text == "True";
    return Value::accept(text) ? Value::parse(text) : Value(text);
  }
  Value json = node.IsMap() ? Value::object() : node.IsSequence() ? Value::array() : Value();
  for (const auto& member : node) {
    if (node.IsMap()) {
      json[member.first.Scalar()] = json_from_yaml(member.second);
    } else {
      json.push_back(json_from_yaml(member));
    }
  }
  return json;
}

}  // namespace lorafleet
