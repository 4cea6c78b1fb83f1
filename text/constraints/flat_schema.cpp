// Follows references, merges the parts of an allOf, and tells the branches of a oneOf apart.
#include "text/constraints/flat_schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/strings/utf8.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;
using Types = std::vector<std::string>;

constexpr int kMaxMergeDepth = 16;
constexpr size_t kMaxChargedBytes = size_t{8} << 20;
constexpr size_t kMaxPlaceBytes = 200;

enum class Holds { kAnything, kSchema, kList, kMap, kText, kNumber, kCount, kUnsupported };

struct Keyword {
  std::string_view name;
  Holds holds;
  std::string_view type = {};  // That it applies to, if only to one.
};

constexpr Keyword kKeywords[] = {
    {"type", Holds::kAnything},
    {"const", Holds::kAnything},
    {"enum", Holds::kList},
    {"$ref", Holds::kText},
    {"allOf", Holds::kList},
    {"anyOf", Holds::kList},
    {"oneOf", Holds::kList},
    {"properties", Holds::kMap, "object"},
    {"required", Holds::kList, "object"},
    {"additionalProperties", Holds::kSchema, "object"},
    {"unevaluatedProperties", Holds::kSchema, "object"},
    {"patternProperties", Holds::kMap, "object"},
    {"propertyNames", Holds::kSchema, "object"},
    {"minProperties", Holds::kCount, "object"},
    {"maxProperties", Holds::kCount, "object"},
    {"items", Holds::kAnything, "array"},
    {"prefixItems", Holds::kList, "array"},
    {"additionalItems", Holds::kSchema, "array"},
    {"unevaluatedItems", Holds::kSchema, "array"},
    {"minItems", Holds::kCount, "array"},
    {"maxItems", Holds::kCount, "array"},
    {"pattern", Holds::kText, "string"},
    {"format", Holds::kText, "string"},
    {"minLength", Holds::kCount, "string"},
    {"maxLength", Holds::kCount, "string"},
    {"minimum", Holds::kNumber, "number"},
    {"maximum", Holds::kNumber, "number"},
    {"exclusiveMinimum", Holds::kNumber, "number"},
    {"exclusiveMaximum", Holds::kNumber, "number"},
    {"multipleOf", Holds::kNumber, "number"},
    {"$dynamicRef", Holds::kUnsupported},
    {"$recursiveRef", Holds::kUnsupported},
};

const Keyword* find_keyword(const std::string& name) {
  const auto* found = std::ranges::find(kKeywords, std::string_view(name), &Keyword::name);
  return found == std::end(kKeywords) ? nullptr : found;
}

Types all_types() { return {"object", "array", "string", "number", "boolean", "null"}; }

bool is_whole(const Json& value) {
  return value.is_number() && value.get<double>() == std::floor(value.get<double>());
}

bool has(const Json& list, const Json& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

void check_value(const Keyword& keyword, const Json& value, const std::string& place) {
  const auto expect = [&](bool holds, std::string_view what) {
    if (!holds) refuse_schema(place, fmt::format("{} must be {}", keyword.name, what));
  };
  if (keyword.holds == Holds::kUnsupported)
    refuse_schema(place, fmt::format("{} is not supported", keyword.name));
  if (keyword.holds == Holds::kSchema) expect(value.is_object() || value.is_boolean(), "a schema");
  if (keyword.holds == Holds::kList) expect(value.is_array(), "a list");
  if (keyword.holds == Holds::kMap) expect(value.is_object(), "an object");
  if (keyword.holds == Holds::kText) expect(value.is_string(), "a string");
  if (keyword.holds == Holds::kNumber) expect(value.is_number(), "a number");
  if (keyword.holds == Holds::kCount)
    expect(is_whole(value) && value >= 0, "a whole number that is not negative");
  if (keyword.name == "required")
    expect(std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string)), "a list of strings");
}

Json type_list(const Json& type, const std::string& place) {
  Json list = Json::array();
  for (const Json& name : type.is_array() ? type : Json::array({type})) {
    if (name != "integer" && !has(all_types(), name))
      refuse_schema(
          place, fmt::format("type has {:.40}, which is no type of JSON Schema", name.dump(-1, ' ', true)));
    if (!has(list, name)) list.push_back(name);
  }
  return list;
}

Json common_types(const Json& first, const Json& second) {
  Json common = Json::array();
  for (const Json& type : first) {
    if (has(second, type)) {
      common.push_back(type);
    } else if ((type == "integer" && has(second, "number")) || (type == "number" && has(second, "integer"))) {
      common.push_back("integer");
    }
  }
  return common;
}

Json type_of(const Json& value) { return is_whole(value) ? "integer" : value.type_name(); }

// Where two values of a keyword cannot be merged, the first stays, which admits more.
void merge_into(Json& flat, const Json& other) {
  const auto both = [](const Json& first, const Json& second) {
    return Json{{"allOf", Json::array({first, second})}};
  };
  for (const auto& [keyword, value] : other.items()) {
    const bool is_new = !flat.contains(keyword);
    Json& own = flat[keyword];
    if (is_new || own == value) {
      own = value;
    } else if (keyword == "type") {
      own = common_types(own, value);
    } else if (keyword == "required") {
      own.insert(own.end(), value.begin(), value.end());
    } else if (keyword == "properties") {
      for (const auto& [name, schema] : value.items()) {
        Json merged = own.contains(name) ? both(own[name], schema) : schema;
        own[name] = std::move(merged);
      }
    } else if (keyword == "items") {
      own = both(own, value);
    } else if (keyword.starts_with("min") || keyword == "exclusiveMinimum") {
      own = std::max(own, value);
    } else if (keyword.starts_with("max") || keyword == "exclusiveMaximum") {
      own = std::min(own, value);
    } else if (keyword == "enum") {
      own.erase(
          std::remove_if(own.begin(), own.end(), [&](const Json& item) { return !has(other["enum"], item); }),
          own.end());
    }
  }
}

bool values_differ(const Json& own, const Json& other) {
  const Json others = other.contains("type") ? other["type"] : Json(all_types());
  if (common_types(generated_types(own), others).empty()) return true;
  const Json values = listed_values(own);
  const Json other_values = listed_values(other);
  if (values.is_null() || other_values.is_null()) return false;
  return std::none_of(values.begin(), values.end(),
                      [&](const Json& value) { return value.is_structured() || has(other_values, value); });
}

}  // namespace

void refuse_schema(const std::string& place, const std::string& why) {
  throw InputError(fmt::format("at {}: {}", repair_utf8(place.substr(0, kMaxPlaceBytes)), why));
}

std::string pointer_in(std::string_view reference) {
  const std::string_view text = reference.substr(1);
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const bool escaped =
        text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(&text[i + 1], text.data() + i + 3, byte, 16).ptr == text.data() + i + 3;
    plain += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return plain;
}

bool is_assertion(const std::string& keyword) { return find_keyword(keyword) != nullptr; }

void Flattener::charge(size_t bytes) {
  charged_ += bytes;
  if (charged_ > kMaxChargedBytes)
    refuse_schema("#", "it is too large once its references and combinations are written out");
}

const Json& Flattener::resolve(const std::string& reference, const std::string& place) const {
  if (!reference.starts_with('#')) refuse_schema(place, "$ref must point into the schema itself, with #");
  try {
    return document_.at(Json::json_pointer(pointer_in(reference)));
  } catch (const Json::exception&) {
    refuse_schema(place, fmt::format("$ref points to {}, which does not exist",
                                     repair_utf8(reference.substr(0, kMaxPlaceBytes))));
  }
}

Json Flattener::flatten(const Json& schema, const std::string& place, int depth) {
  if (depth > kMaxMergeDepth)
    refuse_schema(place, "$ref and allOf lead back to themselves, or nest too deeply");
  if (schema == false) refuse_schema(place, "the schema false matches nothing");
  if (schema != true && !schema.is_object())
    refuse_schema(place, fmt::format("a schema must be an object, not {}", schema.type_name()));
  Json flat = Json::object();
  if (schema == true) return flat;
  for (const auto& [name, value] : schema.items()) {
    charge(name.size() + 16);
    const Keyword* keyword = find_keyword(name);
    if (keyword == nullptr) continue;
    check_value(*keyword, value, place);
    // An ordered object finds its members by linear search.
    charge(value.dump().size() + value.size() * value.size() / 16);
    if (name != "$ref" && name != "allOf") flat[name] = name == "type" ? type_list(value, place) : value;
  }
  if (flat.contains("items") && flat["items"].is_array()) {  // A tuple, before draft 2020-12.
    Json tuple = flat["items"];
    flat["prefixItems"] = std::move(tuple);
    flat["items"] = flat.value("additionalItems", Json(false));
  }
  if (schema.contains("$ref")) merge_into(flat, flatten(resolve(schema["$ref"], place), place, depth + 1));
  for (const Json& part : schema.value("allOf", Json::array())) {
    charge(flat.dump().size());
    merge_into(flat, flatten(part, place, depth + 1));
  }
  return flat;
}

std::vector<std::string> generated_types(const Json& flat) {
  if (const Json values = listed_values(flat); !values.is_null()) {
    Types types;
    for (const Json& value : values) {
      if (std::ranges::count(types, type_of(value).get<std::string>()) == 0) types.push_back(type_of(value));
    }
    return types;
  }
  if (flat.contains("type")) return flat["type"];
  if (flat.contains("anyOf") || flat.contains("oneOf")) return all_types();
  for (const Keyword& keyword : kKeywords) {
    if (!keyword.type.empty() && flat.contains(keyword.name)) return {std::string(keyword.type)};
  }
  return all_types();
}

Json listed_values(const Json& flat) {
  if (!flat.contains("const") && !flat.contains("enum")) return nullptr;
  Json values = Json::array();
  for (const Json& value : flat.contains("enum") ? flat["enum"] : Json::array({flat["const"]})) {
    const bool typed = !flat.contains("type") || has(flat["type"], type_of(value)) ||
                       (value.is_number() && has(flat["type"], "number"));
    if (typed && (!flat.contains("const") || value == flat["const"])) values.push_back(value);
  }
  return values;
}

bool make_exclusive(Json& own, const Json& other, Flattener& flattener, const std::string& place) {
  flattener.charge(own.dump().size() + other.dump().size() + 64);
  if (values_differ(own, other)) return true;
  if (generated_types(own) != Types{"object"} || !listed_values(own).is_null()) return false;
  const Json named = own.value("properties", Json::object());
  const Json other_named = other.value("properties", Json::object());
  const Json required = own.value("required", Json::array());
  const bool only_named =
      own.value("additionalProperties", Json(true)) == false && !own.contains("patternProperties");
  for (const Json& name : other.value("required", Json::array())) {
    if (only_named && !named.contains(name.get<std::string>()) && !has(required, name)) return true;
  }
  const bool other_closed =
      other.value("additionalProperties", Json(true)) == false && !other.contains("patternProperties");
  for (const Json& name : required) {
    if (other_closed && !other_named.contains(name.get<std::string>())) return true;
  }
  for (const auto& [name, schema] : named.items()) {
    if (!other_named.contains(name) ||
        !values_differ(flattener.flatten(schema, place), flattener.flatten(other_named[name], place)))
      continue;
    if (!has(required, name)) own["required"].push_back(name);
    return true;
  }
  return false;
}

}  // namespace lorafleet::text
