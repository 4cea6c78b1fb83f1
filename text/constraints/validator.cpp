// Draft 2020-12, with the older drafts' tuples and dependencies.
#include "text/constraints/validator.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "text/constraints/flat_schema.h"

namespace lorafleet::text {
namespace {

using AnyJson = nlohmann::json;  // Its objects are equal whatever their order.
using Fault = std::optional<std::string>;

constexpr int kMaxCheckDepth = 512;
constexpr int64_t kLeastSteps = 200'000;
constexpr int64_t kStepsPerByte = 100;

using CompiledPattern = std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)>;

CompiledPattern compile_pattern(const std::string& pattern) {
  const std::unique_ptr<pcre2_compile_context, decltype(&pcre2_compile_context_free)> context(
      pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_compile_extra_options(context.get(), PCRE2_EXTRA_ALT_BSUX);  // JavaScript's \u.
  int error = 0;
  PCRE2_SIZE offset = 0;
  CompiledPattern code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_AUTO_CALLOUT, &error, &offset, context.get()),
      pcre2_code_free);
  if (code) return code;
  std::array<PCRE2_UCHAR, 200> message = {};
  pcre2_get_error_message(error, message.data(), message.size());
  throw InputError(reinterpret_cast<const char*>(message.data()));
}

// The members or items of a value that a schema has checked, by key or index.
using Evaluated = std::set<std::string>;

class ValueCheck {
 public:
  ValueCheck(const AnyJson& root, size_t bytes)
      : root_(root), steps_(kLeastSteps + kStepsPerByte * static_cast<int64_t>(bytes)) {}

  Fault check(const AnyJson& schema, const AnyJson& value, const std::string& place,
              Evaluated* evaluated = nullptr) {
    if (schema.is_boolean())
      return schema == true ? Fault() : fmt::format("at {}/: no value is allowed", place);
    charge(4 + std::ssize(schema));
    if (++depth_ > kMaxCheckDepth) throw InputError("the value or its schema nests too deeply to check");
    Evaluated own;
    Fault fault = check_parts(schema, value, place, own);
    for (auto member = schema.begin(); !fault && member != schema.end(); ++member) {
      if (!meets(member.key(), *member, value, schema, own))
        fault = fmt::format("at {}: {} is not met", place.empty() ? "/" : place, member.key());
    }
    if (!fault)
      fault = check_rest(schema, value.is_array() ? "unevaluatedItems" : "unevaluatedProperties", value,
                         place, own);
    if (!fault && evaluated != nullptr) evaluated->merge(own);
    --depth_;
    return fault;
  }

 private:
  void charge(int64_t steps) {
    steps_ -= steps;
    if (steps_ < 0) throw InputError("checking it against its schema takes too long");
  }

  static const AnyJson* find(const AnyJson& schema, const char* keyword) {
    const auto found = schema.find(keyword);
    return found == schema.end() ? nullptr : &*found;
  }

  bool matches(const std::string& pattern, const std::string& text) {
    auto found = patterns_.find(pattern);
    if (found == patterns_.end()) found = patterns_.emplace(pattern, compile_pattern(pattern)).first;
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
        pcre2_match_context_create(nullptr), pcre2_match_context_free);
    const auto count_step = [](pcre2_callout_block*, void* steps) {
      return --*static_cast<int64_t*>(steps) < 0 ? PCRE2_ERROR_CALLOUT : 0;
    };
    pcre2_set_callout(context.get(), count_step, &steps_);
    const int status = pcre2_match(found->second.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), 0, 0, match.get(), context.get());
    if (status < 0 && status != PCRE2_ERROR_NOMATCH)
      throw InputError("matching a schema's pattern takes too long");
    return status >= 0;
  }

  // The keywords whose fault lies in a further schema, which names it.
  Fault check_parts(const AnyJson& schema, const AnyJson& value, const std::string& place, Evaluated& own) {
    std::vector<const AnyJson*> parts;
    if (const AnyJson* reference = find(schema, "$ref"))
      parts.push_back(&root_.at(AnyJson::json_pointer(pointer_in(reference->get<std::string>()))));
    if (const AnyJson* all = find(schema, "allOf")) {
      for (const AnyJson& part : *all) parts.push_back(&part);
    }
    if (const AnyJson* condition = find(schema, "if"))
      parts.push_back(find(schema, check(*condition, value, place, &own) ? "else" : "then"));
    for (const char* keyword : {"dependentSchemas", "dependencies"}) {
      const AnyJson* by_key = find(schema, keyword);
      if (by_key == nullptr) continue;
      for (const auto& [key, part] : by_key->items()) {
        if (!part.is_array() && value.contains(key)) parts.push_back(&part);
      }
    }
    for (const AnyJson* part : parts) {
      if (Fault fault = part != nullptr ? check(*part, value, place, &own) : Fault()) return fault;
    }
    return value.is_array() ? check_items(schema, value, place, own)
                            : check_members(schema, value, place, own);
  }

  Fault check_items(const AnyJson& schema, const AnyJson& value, const std::string& place, Evaluated& own) {
    const AnyJson* items = find(schema, "items");
    const bool is_tuple = items != nullptr && items->is_array();
    const AnyJson* prefix = is_tuple ? items : find(schema, "prefixItems");
    Evaluated named;
    for (size_t i = 0; prefix != nullptr && i < std::min(prefix->size(), value.size()); ++i) {
      if (Fault fault = check(prefix->at(i), value[i], fmt::format("{}/{}", place, i))) return fault;
      named.insert(std::to_string(i));
    }
    Fault fault = check_rest(schema, is_tuple ? "additionalItems" : "items", value, place, named);
    own.merge(named);
    return fault;
  }

  Fault check_members(const AnyJson& schema, const AnyJson& value, const std::string& place, Evaluated& own) {
    if (!value.is_object()) return {};
    const AnyJson* properties = find(schema, "properties");
    const AnyJson* patterns = find(schema, "patternProperties");
    Evaluated named;
    for (const auto& [key, member] : value.items()) {
      charge(1);
      std::vector<const AnyJson*> parts;
      if (properties != nullptr && properties->contains(key)) parts.push_back(&properties->at(key));
      if (patterns != nullptr) {
        for (const auto& [pattern, part] : patterns->items()) {
          if (matches(pattern, key)) parts.push_back(&part);
        }
      }
      for (const AnyJson* part : parts) {
        if (Fault fault = check(*part, member, place + "/" + key)) return fault;
        named.insert(key);
      }
    }
    Fault fault = check_rest(schema, "additionalProperties", value, place, named);
    own.merge(named);
    return fault;
  }

  // Checks the members or items that are not yet among `done`, and adds them.
  Fault check_rest(const AnyJson& schema, const char* keyword, const AnyJson& value, const std::string& place,
                   Evaluated& done) {
    const AnyJson* rest = find(schema, keyword);
    if (rest == nullptr || !value.is_structured()) return {};
    for (const auto& [key, member] : value.items()) {
      charge(1);
      if (Fault fault = done.insert(key).second ? check(*rest, member, place + "/" + key) : Fault())
        return fault;
    }
    return {};
  }

  bool meets(const std::string& keyword, const AnyJson& limit, const AnyJson& value, const AnyJson& schema,
             Evaluated& own) {
    const auto passes = [&](const AnyJson& part) { return !check(part, value, "", &own); };
    if (keyword == "type") return has_type(value, limit);
    if (keyword == "const") return value == limit;
    if (keyword == "enum") {
      charge(std::ssize(limit) / 8);
      return std::find(limit.begin(), limit.end(), value) != limit.end();
    }
    if (keyword == "not") return check(limit, value, "").has_value();
    if (keyword == "anyOf") return std::count_if(limit.begin(), limit.end(), passes) > 0;
    if (keyword == "oneOf") return std::count_if(limit.begin(), limit.end(), passes) == 1;
    if (value.is_number()) return number_meets(keyword, limit, value);
    if (value.is_array()) return array_meets(keyword, limit, value, schema, own);
    if (value.is_object()) return object_meets(keyword, limit, value);
    if (!value.is_string()) return true;
    const auto& text = value.get_ref<const std::string&>();
    if (keyword == "minLength") return count_characters(text) >= limit;
    if (keyword == "maxLength") return count_characters(text) <= limit;
    return keyword != "pattern" || matches(limit, text);
  }

  static bool has_type(const AnyJson& value, const AnyJson& type) {
    if (type.is_array())
      return std::any_of(type.begin(), type.end(), [&](const AnyJson& one) { return has_type(value, one); });
    if (type != "integer") return type == value.type_name();
    return value.is_number() && value.get<double>() == std::floor(value.get<double>());
  }

  static bool number_meets(const std::string& keyword, const AnyJson& limit, const AnyJson& value) {
    // A long double holds every 64-bit integer.
    const auto size = [](const AnyJson& number) { return number.get<long double>(); };
    if (keyword == "minimum") return size(value) >= size(limit);
    if (keyword == "maximum") return size(value) <= size(limit);
    if (keyword == "exclusiveMinimum") return size(value) > size(limit);
    if (keyword == "exclusiveMaximum") return size(value) < size(limit);
    if (keyword != "multipleOf") return true;
    // 0.07 is a multiple of 0.01, though their doubles divide to a little more than 7.
    const long double quotient = size(value) / size(limit);
    const long double slack = limit.is_number_float() ? std::abs(quotient) * 0x1p-51L : 0;
    return std::abs(quotient - std::round(quotient)) <= slack;
  }

  bool array_meets(const std::string& keyword, const AnyJson& limit, const AnyJson& value,
                   const AnyJson& schema, Evaluated& own) {
    if (keyword == "minItems") return value.size() >= limit;
    if (keyword == "maxItems") return value.size() <= limit;
    if (keyword == "uniqueItems" && limit == true) {
      charge(4 * std::ssize(value));
      return std::set<AnyJson>(value.begin(), value.end()).size() == value.size();
    }
    if (keyword != "contains") return true;
    size_t count = 0;
    for (size_t i = 0; i < value.size(); ++i) {
      if (check(limit, value[i], "")) continue;
      own.insert(std::to_string(i));
      ++count;
    }
    return count >= schema.value("minContains", size_t{1}) && count <= schema.value("maxContains", SIZE_MAX);
  }

  bool object_meets(const std::string& keyword, const AnyJson& limit, const AnyJson& value) {
    const auto has_all = [&](const AnyJson& keys) {
      charge(std::ssize(keys));
      return std::all_of(keys.begin(), keys.end(),
                         [&](const AnyJson& key) { return value.contains(key.get<std::string>()); });
    };
    if (keyword == "minProperties") return value.size() >= limit;
    if (keyword == "maxProperties") return value.size() <= limit;
    if (keyword == "required") return has_all(limit);
    if (keyword == "propertyNames") {
      for (const auto& member : value.items()) {
        if (check(limit, member.key(), "")) return false;
      }
    }
    if (keyword == "dependentRequired" || keyword == "dependencies") {
      for (const auto& [key, keys] : limit.items()) {
        if (keys.is_array() && value.contains(key) && !has_all(keys)) return false;
      }
    }
    return true;
  }

  const AnyJson& root_;
  int64_t steps_;
  int depth_ = 0;
  std::map<std::string, CompiledPattern> patterns_;
};

}  // namespace

void require_pattern(const std::string& pattern) { compile_pattern(pattern); }

Validator::Validator(const nlohmann::ordered_json& schema)
    : schema_(std::make_shared<const AnyJson>(schema)) {}

std::optional<std::string> Validator::fault_in(std::string_view text) const try {
  const AnyJson value = AnyJson::parse(text, [](int depth, AnyJson::parse_event_t, AnyJson&) {
    if (depth > kMaxCheckDepth) throw InputError("it nests too deeply to check");
    return true;
  });
  return ValueCheck(*schema_, text.size()).check(*schema_, value, "");
} catch (const std::exception& error) {
  return error.what();
}

bool Validator::admits(const nlohmann::ordered_json& part, const nlohmann::ordered_json& value) const try {
  return !ValueCheck(*schema_, 0).check(AnyJson(part), AnyJson(value), "");
} catch (const AnyJson::exception&) {
  return true;  // A malformed part is reported by the check of the finished text.
}

}  // namespace lorafleet::text
