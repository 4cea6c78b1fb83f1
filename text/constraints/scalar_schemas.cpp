// A known format becomes one more pattern. Any other is an annotation.
#include "text/constraints/scalar_schemas.h"

#include <fmt/format.h>

#include "base/error.h"
#include "text/constraints/flat_schema.h"
#include "text/constraints/validator.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxLength = 100'000;

// RFC 3986's forms, which differ in how many groups follow the "::".
std::string ipv6_pattern(const std::string& ipv4) {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const std::string last_two = fmt::format("({0}:{0}|{1})", group, ipv4);
  std::string pattern = fmt::format("({}:){{6}}{}", group, last_two);
  for (int after = 0; after <= 7; ++after) {
    pattern += after == 7 ? "|::" : fmt::format("|(({0}:){{0,{1}}}{0})?::", group, 6 - after);
    pattern +=
        after < 2 ? (after == 1 ? group : "") : fmt::format("({}:){{{}}}{}", group, after - 2, last_two);
  }
  return pattern;
}

// The shapes alone: 2031-02-30 passes for a date.
const std::map<std::string, std::string>& format_patterns() {
  static const std::string date = R"(\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01]))";
  static const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  static const std::string clock = R"(T(\d+H(\d+M)?(\d+(\.\d+)?S)?|\d+M(\d+(\.\d+)?S)?|\d+(\.\d+)?S))";
  static const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  static const std::string ipv4 = octet + R"((\.)" + octet + "){3}";
  static const std::string host =
      R"([a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?(\.[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?)*)";
  static const std::string word = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";
  static const std::string reference = R"(([a-zA-Z0-9._~:/?#@!$&'()*+,;=\[\]-]|%[0-9a-fA-F]{2})*)";
  static const std::string pointer = "(/([^/~]|~[01])*)*";
  static const std::string uuid =
      "[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-V[0-9a-fA-F]{3}-W[0-9a-fA-F]{3}-[0-9a-fA-F]{12}";
  const auto uuid_with = [](const char* version, const char* variant) {
    return std::string(uuid).replace(uuid.find('W'), 1, variant).replace(uuid.find('V'), 1, version);
  };
  static const std::map<std::string, std::string> patterns = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P((\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)()" + clock + ")?|" + clock + R"(|\d+W))"},
      {"email", word + R"((\.)" + word + ")*@" + host},
      {"hostname", host},
      {"ipv4", ipv4},
      {"ipv6", ipv6_pattern(ipv4)},
      {"uuid", uuid_with("[0-9a-fA-F]", "[0-9a-fA-F]")},
      {"uuid4", uuid_with("4", "[89abAB]")},
      {"uri", "[a-zA-Z][a-zA-Z0-9+.-]*:" + reference},
      {"uri-reference", reference},
      {"uri-template", R"(([^\x00-\x20"'%<>\\^`{|}\x7f]|%[0-9a-fA-F]{2}|\{[+#./;?&]?[a-zA-Z0-9_.%,:*]+\})*)"},
      {"json-pointer", pointer},
      {"relative-json-pointer", R"((0|[1-9]\d*)(#|)" + pointer + ")"}};
  return patterns;
}

// Of an inclusive and an exclusive bound, the stricter stays.
void copy_bound(const Json& flat, const char* inclusive, const char* exclusive, int sign, Json& to) {
  const bool excludes = flat.contains(exclusive) &&
                        (!flat.contains(inclusive) ||
                         sign * flat[exclusive].get<double>() >= sign * flat[inclusive].get<double>());
  const char* keyword = excludes ? exclusive : inclusive;
  if (flat.contains(keyword)) to[keyword] = flat[keyword];
}

}  // namespace

void copy_counts(const Json& flat, const std::string& noun, int limit, const std::string& place, Json& to) {
  const double least = flat.value("min" + noun, 0.0);
  const double most = flat.value("max" + noun, HUGE_VAL);
  if (least > limit)
    refuse_schema(place, fmt::format("min{} is {:.0f}, over the limit of {}", noun, least, limit));
  if (least > most) refuse_schema(place, fmt::format("min{0} is greater than max{0}", noun));
  if (least > 0) to["min" + noun] = static_cast<int>(least);
  if (most <= limit) to["max" + noun] = static_cast<int>(most);
}

Json screen_string(const Json& flat, const std::string& place) {
  Json screened = {{"type", "string"}};
  copy_counts(flat, "Length", kMaxLength, place, screened);
  if (flat.contains("pattern")) {
    try {
      require_pattern(flat["pattern"]);
    } catch (const InputError& error) {
      refuse_schema(place, fmt::format("the pattern cannot be used: {}", error.what()));
    }
    screened["patterns"].push_back(flat["pattern"]);
  }
  if (const auto format = format_patterns().find(flat.value("format", "")); format != format_patterns().end())
    screened["patterns"].push_back("^(" + format->second + ")$");
  return screened;
}

Json screen_number(const Json& flat, const std::string& type, const std::string& place) {
  Json screened = {{"type", type}};
  copy_bound(flat, "minimum", "exclusiveMinimum", 1, screened);
  copy_bound(flat, "maximum", "exclusiveMaximum", -1, screened);
  if (screened.value("minimum", screened.value("exclusiveMinimum", -HUGE_VAL)) >
      screened.value("maximum", screened.value("exclusiveMaximum", HUGE_VAL)))
    refuse_schema(place, "its minimum is greater than its maximum");
  if (!flat.contains("multipleOf")) return screened;
  if (flat["multipleOf"] <= 0) refuse_schema(place, "multipleOf must be above 0");
  screened["multipleOf"] = flat["multipleOf"];
  return screened;
}

}  // namespace lorafleet::text
