// The formats and limits here are those of the xgrammar that cmake/xgrammar.cmake names.
#include "text/constraints/scalar_schemas.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/constraints/flat_schema.h"

namespace lorafleet::text {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxLength = 100'000;
constexpr double kMaxBound = 9007199254740991;  // Doubles hold every whole number up to here.
constexpr double kMaxDivisor = 1024;
constexpr double kMaxRangeOfMultiples = 9999;
constexpr std::string_view kFormats[] = {
    "date", "time", "date-time", "duration",      "email",        "hostname",     "ipv4",
    "ipv6", "uuid", "uri",       "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"};

// A bound that lies beyond the limit is drawn in, which leaves only valid numbers.
void copy_bound(const Json& flat, const std::string& keyword, bool whole, const std::string& place,
                Json& to) {
  if (!flat.contains(keyword)) return;
  const bool lower = keyword.ends_with("inimum");
  double bound = flat[keyword].get<double>();
  if ((lower ? bound : -bound) >= kMaxBound)
    refuse_schema(place, fmt::format("{} is beyond the limit of {:.0f}", keyword, kMaxBound));
  bound = std::clamp(bound, -kMaxBound, kMaxBound);
  if (!whole) {
    to[keyword] = bound;
    return;
  }
  const bool exclusive = keyword.starts_with("exclusive");
  const auto inclusive = static_cast<int64_t>(lower ? (exclusive ? std::floor(bound) + 1 : std::ceil(bound))
                                                    : (exclusive ? std::ceil(bound) - 1 : std::floor(bound)));
  const char* name = lower ? "minimum" : "maximum";
  const int64_t earlier = to.value(name, inclusive);
  to[name] = lower ? std::max(earlier, inclusive) : std::min(earlier, inclusive);
}

}  // namespace

void copy_counts(const Json& flat, const std::string& noun, int limit, const std::string& place, Json& to) {
  for (const std::string& keyword : {"min" + noun, "max" + noun}) {
    if (!flat.contains(keyword)) continue;
    if (flat[keyword].get<double>() > limit)
      refuse_schema(place,
                    fmt::format("{} is {}, over the limit of {}", keyword, flat[keyword].dump(), limit));
    if (flat[keyword] != 0 || keyword.starts_with("max")) to[keyword] = flat[keyword].get<int>();
  }
  if (to.value("min" + noun, 0) > to.value("max" + noun, limit))
    refuse_schema(place, fmt::format("min{0} is greater than max{0}", noun));
}

std::string screen_json_pattern(const std::string& pattern, const std::string& place) {
  try {
    return screen_pattern(pattern, PatternUse::kJsonString);
  } catch (const InputError& error) {
    refuse_schema(place, fmt::format("the pattern {}", error.what()));
  }
}

Json screen_string(const Json& flat, const std::string& place) {
  Json screened = {{"type", "string"}};
  copy_counts(flat, "Length", kMaxLength, place, screened);
  const bool has_length = screened.size() > 1;
  if (int{has_length} + int{flat.contains("pattern")} + int{flat.contains("format")} > 1)
    refuse_schema(place, "only one of pattern, format and minLength or maxLength can be enforced");
  if (flat.contains("pattern")) screened["pattern"] = screen_json_pattern(flat["pattern"], place);
  if (flat.contains("format")) {
    if (std::ranges::count(kFormats, flat["format"].get<std::string>()) == 0)
      refuse_schema(place,
                    fmt::format("the format {:.40} is not supported", flat["format"].dump(-1, ' ', true)));
    screened["format"] = flat["format"];
  }
  return screened;
}

Json screen_number(const Json& flat, const std::string& type, const std::string& place) {
  const bool whole = type == "integer";
  Json screened = {{"type", type}};
  for (const char* keyword : {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"})
    copy_bound(flat, keyword, whole, place, screened);
  const double lowest =
      std::max(screened.value("minimum", -kMaxBound), screened.value("exclusiveMinimum", -kMaxBound));
  const double highest =
      std::min(screened.value("maximum", kMaxBound), screened.value("exclusiveMaximum", kMaxBound));
  if (lowest > highest) refuse_schema(place, "its minimum is greater than its maximum");
  if (!flat.contains("multipleOf")) return screened;

  const auto divisor = flat["multipleOf"].get<double>();
  if (!whole || divisor != std::floor(divisor) || divisor < 1 || divisor > kMaxDivisor)
    refuse_schema(place, fmt::format("multipleOf is supported only for integers, from 1 to {}", kMaxDivisor));
  if (screened.size() > 1 && highest - lowest > kMaxRangeOfMultiples)
    refuse_schema(place, fmt::format("multipleOf needs no bounds, or two within {} of each other",
                                     kMaxRangeOfMultiples));
  screened["multipleOf"] = static_cast<int>(divisor);
  return screened;
}

}  // namespace lorafleet::text
