// Parses the adapters that are named at start.
#include "config/adapters.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "config/error.h"
#include "config/values.h"

namespace lorafleet::config {
namespace {

NamedAdapter from_pair(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals != std::string_view::npos) {
    NamedAdapter adapter{std::string(trim(text.substr(0, equals))),
                         std::string(trim(text.substr(equals + 1)))};
    if (!adapter.name.empty() && !adapter.path.empty()) return adapter;
  }
  throw InputError(fmt::format("'{}' is not NAME=PATH", text));
}

std::string text_field(const nlohmann::json& object, const char* key) {
  const auto field = object.find(key);
  if (field == object.end() || !field->is_string() || field->get<std::string>().empty()) {
    throw InputError(fmt::format("an adapter in this form needs a string \"{}\"", key));
  }
  return field->get<std::string>();
}

NamedAdapter from_json(const nlohmann::json& entry) {
  if (entry.is_string()) return from_pair(entry.get<std::string>());
  NamedAdapter adapter{text_field(entry, "name"), text_field(entry, "path")};
  for (const auto& field : entry.items()) {
    // base_model_name only labels the adapter in vLLM's list of models; here the base is always MODEL.
    if (field.key() == "qkv_layout") {
      adapter.qkv_layout = parse_qkv_layout(text_field(entry, "qkv_layout"));
    } else if (field.key() != "name" && field.key() != "path" && field.key() != "base_model_name") {
      throw InputError(fmt::format("adapter '{}' has the unknown key \"{}\"", adapter.name, field.key()));
    }
  }
  return adapter;
}

}  // namespace

std::string parse_qkv_layout(std::string_view text) {
  if (text == "grouped" || text == "concatenated") return std::string(text);
  throw InputError(fmt::format("the QKV layout '{}' is not one of grouped|concatenated", text));
}

std::vector<NamedAdapter> parse_adapters(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('{') && !text.starts_with('[')) return {from_pair(text)};
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) throw InputError(fmt::format("'{}' is not valid JSON", text));
  if (!json.is_array()) return {from_json(json)};
  std::vector<NamedAdapter> adapters;
  for (const auto& entry : json) adapters.push_back(from_json(entry));
  return adapters;
}

}  // namespace lorafleet::config
