// Parses the adapters that are named at start.
#include "config/adapters.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/json.h"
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

std::string text_field(const Json& object, const char* key) {
  const Json* field = object.kind() == Json::Kind::kObject ? object.find(key) : nullptr;
  if (field == nullptr || field->kind() != Json::Kind::kText || !field->is_set())
    throw InputError(fmt::format("an adapter in this form needs a string \"{}\"", key));
  return field->as_text();
}

NamedAdapter from_json(const Json& entry) {
  if (entry.kind() == Json::Kind::kText) return from_pair(entry.as_text());
  NamedAdapter adapter{text_field(entry, "name"), text_field(entry, "path")};
  for (const Json& field : entry.as_members()) {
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
  const Json json = within(in_quotes(text), [&] { return Json::parse_any(text); });
  std::vector<NamedAdapter> adapters;
  for (const Json& entry : json.as_one_or_list()) adapters.push_back(from_json(entry));
  return adapters;
}

}  // namespace lorafleet::config
