// Reads and checks query parameters.
#include "gateway/api/query.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "base/strings/suggest.h"
#include "gateway/api/error.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {

void require_known(const std::string& given, std::initializer_list<std::string_view> known,
                   std::string_view what) {
  if (std::ranges::find(known, given) != known.end()) return;
  throw ApiError(400,
                 fmt::format("there is no {} {} here{}; this takes {}", what, json_string(clipped(given)),
                             did_you_mean(given, known),
                             known.size() == 0 ? "none" : fmt::to_string(fmt::join(known, ", "))),
                 clipped(given));
}

int64_t read_integer(const std::string& text, const std::string& param, int64_t min, int64_t max) {
  int64_t number = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  if (error == std::errc{} && end == last && number >= min && number <= max) return number;
  throw ApiError(
      400,
      fmt::format("{} must be an integer from {} to {}, not {}", param, min, max, json_string(clipped(text))),
      param);
}

Query::Query(const http::Request& request) {
  for (auto& [name, value] : request.parameters()) values_[name] = std::move(value);
}

Query::Query(const http::Request& request, std::initializer_list<std::string_view> known) : Query(request) {
  for (const auto& [name, value] : values_) {
    if (name != "tenant") require_known(name, known, "query parameter");
  }
}

std::optional<std::string> Query::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int64_t> Query::integer(const std::string& name, int64_t min, int64_t max) const {
  const std::optional<std::string> text = find(name);
  return text ? std::optional(read_integer(*text, name, min, max)) : std::nullopt;
}

bool Query::flag(const std::string& name, bool if_absent) const {
  const std::optional<std::string> value = find(name);
  if (!value) return if_absent;
  if (value == "true" || value == "True" || value == "1") return true;
  if (value == "false" || value == "False" || value == "0") return false;
  throw ApiError(400, fmt::format("{} must be true or false, not {}", name, json_string(clipped(*value))),
                 name);
}

}  // namespace lorafleet::gateway
