// Hands JSON to templates.
#include "text/jinja/json_value.h"

#include <nlohmann/json.hpp>

#include "base/strings/utf8.h"

namespace lorafleet::text::jinja {
namespace {

Value checked_string(const std::string& text) {
  require_utf8(text, "a string in the conversation");
  return Value::string(text);
}

Value convert(const nlohmann::ordered_json& json, int depth) {
  if (depth > kMaxNesting) fail("the conversation is nested deeper than " + std::to_string(kMaxNesting));
  if (json.is_string()) return checked_string(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  const bool is_too_large = json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX;
  if (json.is_number_float() || is_too_large) return Value::real(json.get<double>());
  if (json.is_number()) return Value::integer(json.get<int64_t>());
  if (json.is_array()) {
    check_items(json.size());
    Items items;
    for (const auto& element : json) items.push_back(convert(element, depth + 1));
    return Value::list(std::move(items));
  }
  if (!json.is_object()) return {};
  Members members;
  for (const auto& member : json.items()) {
    members.emplace_back(checked_string(member.key()), convert(member.value(), depth + 1));
  }
  return Value::dict(std::move(members));
}

}  // namespace

Value from_json(const nlohmann::ordered_json& json) { return convert(json, 0); }

}  // namespace lorafleet::text::jinja
