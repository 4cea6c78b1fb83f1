// Whatever a reference or a combination leads to becomes a definition, once for equal content, so recursion
// ends.
#include "text/constraints/schema_screen.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "text/constraints/flat_schema.h"
#include "text/constraints/scalar_schemas.h"
#include "text/constraints/validator.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxDepth = 32;
constexpr size_t kMaxDefinitions = 1024;
constexpr int kMaxItems = 100'000;
constexpr int kMaxPropertyCount = 100;  // A grammar has a rule for each count after each property.
constexpr std::string_view kDefinitions = "#/$defs/";

// The schema of the members or items that have none of their own.
Json rest_schema(const Json& flat, const char* keyword, const char* unevaluated) {
  return flat.value(keyword, flat.value(unevaluated, Json(true)));
}

class Screen {
 public:
  Screen(const Json& document, std::string prefix)
      : document_(document), flattener_(document), prefix_(std::move(prefix)) {}

  ScreenedSchema run(const Json& document) {
    ScreenedSchema screened{convert(document, "#", 0), Json::object()};
    for (size_t i = 0; i < definitions_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
      Definition& definition = definitions_[i];
      definition.schema = convert_flat(definition.schema, definition.place, 0);
    }
    require_ends();
    for (size_t i = 0; i < definitions_.size(); ++i)
      screened.definitions[prefix_ + std::to_string(i)] = std::move(definitions_[i].schema);
    return screened;
  }

 private:
  struct Definition {
    Json schema;  // Flat, and then screened.
    std::string place;
    bool ends = false;
  };

  Json convert(const Json& schema, const std::string& place, int depth) {
    if (depth > kMaxDepth)
      refuse_schema(place, fmt::format("schemas nest deeper than the limit of {}", kMaxDepth));
    flattener_.charge(place.size());
    if (!schema.contains("$ref") && !schema.contains("allOf"))
      return convert_flat(flattener_.flatten(schema, place), place, depth);
    int assertions = 0;
    for (const auto& member : schema.items()) assertions += static_cast<int>(is_assertion(member.key()));
    if (assertions > 1 || !schema.value("$ref", Json()).is_string())
      return define(flattener_.flatten(schema, place), place);
    const std::string reference = schema["$ref"];
    if (!references_.contains(reference)) {
      flattener_.resolve(reference, place);
      references_.emplace(reference, define(flattener_.flatten(schema, reference), reference));
    }
    return references_.at(reference);
  }

  Json define(Json flat, const std::string& place) {
    const auto [known, is_new] = by_content_.try_emplace(flat.dump(), definitions_.size());
    if (is_new) definitions_.push_back({std::move(flat), place});
    if (definitions_.size() > kMaxDefinitions)
      refuse_schema(place, fmt::format("it refers to more schemas than the limit of {}", kMaxDefinitions));
    return {{"$ref", fmt::format("{}{}{}", kDefinitions, prefix_, known->second)}};
  }

  Json convert_flat(const Json& flat, const std::string& place, int depth) {
    if (flat.empty()) return Json::object();
    if (flat.contains("oneOf") || flat.contains("anyOf")) return convert_branches(flat, place, depth);
    if (const Json values = listed_values(flat); !values.is_null())
      return convert_listed(flat, values, place);
    Json branches = Json::array();
    for (const std::string& type : generated_types(flat))
      branches.push_back(convert_typed(flat, type, place, depth));
    if (branches.empty()) refuse_schema(place, "it allows no type");
    return branches.size() == 1 ? branches[0] : Json{{"anyOf", branches}};
  }

  Json convert_listed(Json flat, Json values, const std::string& place) {
    for (const char* keyword : {"type", "enum", "const", "format"}) flat.erase(keyword);
    if (!flat.empty()) {
      flattener_.charge(values.size() * (flat.dump().size() + 64));
      const Validator& validator = validator_ ? *validator_ : validator_.emplace(document_);
      const auto is_barred = [&](const Json& value) { return !validator.admits(flat, value); };
      values.erase(std::remove_if(values.begin(), values.end(), is_barred), values.end());
    }
    if (values.empty()) refuse_schema(place, "no value of its enum or const meets its other keywords");
    return {{"enum", values}};
  }

  // Each branch takes on the keywords that stand beside the list.
  Json convert_branches(Json flat, const std::string& place, int depth) {
    const std::string keyword = flat.contains("oneOf") ? "oneOf" : "anyOf";
    Json branches = std::move(flat[keyword]);
    flat.erase(keyword);
    if (branches.empty()) refuse_schema(place, keyword + " is empty");
    const auto place_of = [&](size_t i) { return fmt::format("{}/{}/{}", place, keyword, i); };
    for (Json& branch : branches) {
      flattener_.charge(flat.dump().size());
      if (!flat.empty()) branch = Json{{"allOf", Json::array({flat, branch})}};
    }
    if (keyword == "anyOf") {
      for (size_t i = 0; i < branches.size(); ++i) branches[i] = convert(branches[i], place_of(i), depth + 1);
      return {{"anyOf", branches}};
    }
    for (size_t i = 0; i < branches.size(); ++i) branches[i] = flattener_.flatten(branches[i], place_of(i));
    Json exclusive = Json::array();
    for (size_t i = 0; i < branches.size(); ++i) {
      Json branch = branches[i];
      for (size_t other = 0; other < branches.size(); ++other) {
        if (other != i) make_exclusive(branch, branches[other], flattener_, place);
      }
      exclusive.push_back(define(std::move(branch), place_of(i)));
    }
    return {{"anyOf", exclusive}};
  }

  Json convert_typed(const Json& flat, const std::string& type, const std::string& place, int depth) {
    if (type == "object") return convert_object(flat, place, depth + 1);
    if (type == "array") return convert_array(flat, place, depth + 1);
    if (type == "string") return screen_string(flat, place);
    if (type == "integer" || type == "number") return screen_number(flat, type, place);
    return {{"type", type}};
  }

  Json convert_array(const Json& flat, const std::string& place, int depth) {
    Json array = {{"type", "array"}};
    copy_counts(flat, "Items", kMaxItems, place, array);
    const Json prefix = flat.value("prefixItems", Json::array());
    const int first = std::min(static_cast<int>(prefix.size()), array.value("maxItems", kMaxItems));
    for (int i = 0; i < first; ++i)
      array["prefixItems"].push_back(convert(prefix[i], fmt::format("{}/prefixItems/{}", place, i), depth));
    const bool needs_more = array.value("minItems", 0) > first;
    const Json rest = rest_schema(flat, "items", "unevaluatedItems");
    if (rest == false && needs_more) refuse_schema(place, "minItems is more than its items allow");
    array["items"] = rest == false ? rest : convert(rest, place + "/items", depth);
    return array;
  }

  Json convert_object(const Json& flat, const std::string& place, int depth) {
    Json object = {{"type", "object"}, {"properties", Json::object()}, {"required", Json::array()}};
    copy_counts(flat, "Properties", kMaxPropertyCount, place, object);
    const Json named = flat.value("properties", Json::object());
    for (const auto& [name, schema] : named.items()) {
      if (schema != false)
        object["properties"][name] = convert(schema, fmt::format("{}/properties/{}", place, name), depth);
    }
    const Json allowed = rest_schema(flat, "additionalProperties", "unevaluatedProperties");
    for (const Json& name : flat.value("required", Json::array())) {
      const auto& key = name.get_ref<const std::string&>();
      if (!object["properties"].contains(key)) {
        if (allowed == false || named.contains(key))
          refuse_schema(place,
                        fmt::format("it requires {:.60}, but does not allow it", name.dump(-1, ' ', true)));
        object["properties"][key] = convert(allowed, place + "/additionalProperties", depth);
      }
      object["required"].push_back(name);
    }
    object["others"] = other_members(flat, allowed, place, depth);
    return object;
  }

  Json other_members(const Json& flat, const Json& allowed, const std::string& place, int depth) {
    Json others = Json::array();
    const auto add = [&](const Json& key, const Json& value, const std::string& own_place) {
      const Json names = flat.value("propertyNames", Json(true));
      if (value == false || names == false) return;
      const Json text = {{"allOf", Json::array({key, names})}};
      others.push_back({{"key", convert(names == true ? key : text, own_place, depth)},
                        {"value", convert(value, own_place, depth)}});
    };
    const Json patterns = flat.value("patternProperties", Json::object());
    for (const auto& [pattern, schema] : patterns.items())
      add({{"type", "string"}, {"pattern", pattern}}, schema, place + "/patternProperties");
    add({{"type", "string"}}, allowed, place + "/additionalProperties");
    return others;
  }

  // Whether a screened schema has a finite value, by what is known of the definitions so far.
  bool ends(const Json& schema) {
    flattener_.charge(4);
    const auto ends_too = [this](const Json& part) { return ends(part); };
    if (schema.contains("$ref"))
      return definitions_[std::stoul(definition_name(schema).substr(prefix_.size()))].ends;
    if (schema.contains("anyOf"))
      return std::any_of(schema["anyOf"].begin(), schema["anyOf"].end(), ends_too);
    if (schema.contains("required")) {
      return std::all_of(schema["required"].begin(), schema["required"].end(), [&](const Json& name) {
        return ends(schema["properties"][name.get<std::string>()]);
      });
    }
    if (!schema.contains("minItems")) return true;
    const size_t needed = schema["minItems"];
    const size_t first = schema.contains("prefixItems") ? schema["prefixItems"].size() : 0;
    for (size_t i = 0; i < std::min(needed, first); ++i) {
      if (!ends(schema["prefixItems"][i])) return false;
    }
    return needed <= first || ends(schema["items"]);
  }

  void require_ends() {
    for (bool learned = true; std::exchange(learned, false);) {
      for (auto definition = definitions_.rbegin(); definition != definitions_.rend(); ++definition) {
        if (!definition->ends && ends(definition->schema)) learned = definition->ends = true;
      }
    }
    const auto endless = std::ranges::find(definitions_, false, &Definition::ends);
    if (endless != definitions_.end())
      refuse_schema(endless->place, "its recursion has no end, so no value matches it");
  }

  const Json& document_;
  std::optional<Validator> validator_;
  Flattener flattener_;
  std::string prefix_;
  std::deque<Definition> definitions_;
  std::map<std::string, size_t> by_content_;
  std::map<std::string, Json> references_;
};

}  // namespace

Json ScreenedSchema::whole() const {
  Json joined = schema;
  if (!definitions.empty()) joined["$defs"] = definitions;
  return joined;
}

std::map<std::string, bool> ScreenedSchema::text_properties() const {
  const auto resolved = [this](const Json& part) -> const Json& {
    return part.contains("$ref") ? definitions.at(definition_name(part)) : part;
  };
  const auto is_text = [&](const Json& part) {
    const Json values = resolved(part).value("enum", Json::array({0}));
    return resolved(part).value("type", "") == "string" ||
           std::all_of(values.begin(), values.end(), std::mem_fn(&Json::is_string));
  };
  const auto is_text_or_null = [&](const Json& part) {
    return is_text(part) || part.value("type", "") == "null";
  };
  std::map<std::string, bool> names;
  const Json properties = resolved(schema).value("properties", Json::object());
  for (const auto& [name, property] : properties.items()) {
    const Json branches = resolved(property).value("anyOf", Json::array({property}));
    if (std::all_of(branches.begin(), branches.end(), is_text_or_null))
      names[name] = !std::all_of(branches.begin(), branches.end(), is_text);
  }
  return names;
}

Json any_object() { return screen_schema({{"type", "object"}}).schema; }

std::string definition_name(const Json& reference) {
  return reference["$ref"].get<std::string>().substr(kDefinitions.size());
}

ScreenedSchema screen_schema(const Json& schema, const std::string& prefix) {
  return Screen(schema, prefix).run(schema);
}

}  // namespace lorafleet::text
