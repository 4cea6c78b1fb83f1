// Turns a query string into a query of the scheduler's ledger, and its answer into JSON.
#include "gateway/routes/usage.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <charconv>
#include <cstring>
#include <ctime>

#include "gateway/api/json_text.h"
#include "gateway/api/query.h"
#include "gateway/routes/adapters_json.h"

namespace lorafleet::gateway {
namespace {

using messages::UsageCounts;
using messages::UsageKey;

constexpr int kMaxRows = 10'000;
constexpr int64_t kMaxTimeS = 253'402'300'800;  // The year 10000, so that milliseconds are noticed.

[[noreturn]] void refuse(const std::string& name, std::string_view expected, const std::string& given) {
  throw ApiError(400, fmt::format("{} must be {}, not {}", name, expected, json_string(clipped(given))),
                 name);
}

std::optional<int64_t> whole_number(std::string_view text, int base = 10) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc{} && end == text.end() && number >= 0 ? std::optional(number) : std::nullopt;
}

// RFC 3339, with as much of the time left out as one likes, and UTC unless it names an offset.
std::optional<int64_t> parse_date(const std::string& text) {
  for (const char* format :
       {"%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H", "%Y-%m-%d"}) {
    std::tm parts{};
    const char* rest = strptime(text.c_str(), format, &parts);
    if (rest == nullptr) continue;
    if (*rest == '.') rest += 1 + std::strspn(rest + 1, "0123456789");
    if (*rest != '\0') rest = strptime(rest, "%z", &parts);
    if (rest != text.c_str() + text.size()) return std::nullopt;
    const int64_t offset_s = parts.tm_gmtoff;
    const int day = parts.tm_mday;
    const int64_t time_s = timegm(&parts) - offset_s;
    return parts.tm_mday == day ? std::optional(std::max<int64_t>(time_s, 0)) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<int64_t> read_time(const Query& query, const std::string& name) {
  const std::optional<std::string> text = query.find(name);
  if (!text) return std::nullopt;
  std::optional<int64_t> time_s = whole_number(*text);
  if (!time_s) time_s = parse_date(*text);
  if (!time_s || *time_s > kMaxTimeS)
    refuse(name, "Unix seconds, or a date such as 2026-01-31 or 2026-01-31T12:00:00Z", *text);
  return time_s;
}

// In hex, so that it passes through a URL as it is.
std::string page_of(const UsageKey& key) {
  std::string page;
  for (const char letter : fmt::format("{}:{}:{}:{}", key.hour_s, key.tenant, key.versions, key.adapter))
    page += fmt::format("{:02x}", static_cast<uint8_t>(letter));
  return page;
}

UsageKey key_of(const std::string& page) {
  std::string text;
  for (size_t i = 0; i < page.size(); i += 2)
    text += static_cast<char>(whole_number(page.substr(i, 2), 16).value_or(0));
  const size_t first = text.find(':');
  const size_t second = text.find(':', first + 1);
  const size_t third = text.find(':', second + 1);
  const UsageKey key{whole_number(text.substr(0, first)).value_or(0),
                     text.substr(first + 1, second - first - 1), text.substr(third + 1),
                     text.substr(second + 1, third - second - 1)};
  if (page_of(key) != page) refuse("page", "the next_page of an earlier reply", page);
  return key;
}

messages::UsageQuery read_query(const Call& call, const ServedModel& model) {
  const Query query(call.request, {"start", "end", "adapter", "by_version", "limit", "page"});
  messages::UsageQuery asked{
      .start_s = read_time(query, "start").value_or(0),
      .end_s = read_time(query, "end").value_or(INT64_MAX),
      .adapter = query.find("adapter"),
      .limit = static_cast<int>(query.integer("limit", 1, kMaxRows).value_or(kMaxRows)),
      .by_version = query.flag("by_version", false)};
  if (asked.end_s < asked.start_s) refuse("end", "no earlier than start", query.text("end"));
  if (asked.adapter && model.without_alias(*asked.adapter) == model.name) asked.adapter = "";
  if (!call.caller.tenant.empty()) asked.tenant = call.caller.tenant;
  if (const auto page = query.find("page")) asked.from = key_of(*page);
  return asked;
}

std::string members_of(const UsageCounts& counts) {
  return fmt::format(
      R"("requests":{},"prompt_tokens":{},"cached_tokens":{},"completion_tokens":{},"total_tokens":{})",
      counts.requests, counts.prompt_tokens, counts.cached_tokens, counts.completion_tokens,
      counts.prompt_tokens + counts.completion_tokens);
}

std::string usage_json(const messages::UsagePage& page, bool by_version) {
  std::string rows;
  for (const auto& [key, counts] : page.rows) {
    append_item(
        rows, fmt::format(
                  R"({{"hour":"{:%Y-%m-%dT%H}:00:00Z","start_time":{},"tenant":{},"adapter":{},{}{}}})",
                  fmt::gmtime(static_cast<std::time_t>(key.hour_s)), key.hour_s, text_or_null(key.tenant),
                  text_or_null(key.adapter),
                  by_version ? R"("versions":)" + text_or_null(key.versions) + "," : "", members_of(counts)));
  }
  return fmt::format(R"({{"object":"list","data":[{}],"total":{{{}}},"has_more":{},"next_page":{}}})", rows,
                     members_of(page.total), page.next.has_value(),
                     text_or_null(page.next ? page_of(*page.next) : ""));
}

http::Response response_to(const messages::CallReply& reply, bool by_version) {
  if (reply.status != 200) return ApiError(reply.status, reply.message).response();
  try {
    return json_response(usage_json(messages::decode<messages::UsagePage>(reply.bytes), by_version));
  } catch (const std::exception& error) {
    return ApiError::from(error).response();
  }
}

}  // namespace

void show_usage(const Services& services, const Call& call) {
  const messages::UsageQuery asked = read_query(call, *services.model);
  const messages::ServiceCall query{.service = messages::ServiceCall::Service::kUsage, .body = encode(asked)};
  // So the answer holds every request that this gateway has answered.
  services.link.after_usage_is_stored(
      [query, by_version = asked.by_version, exchange = call.exchange](Relay& relay, Time now) {
        if (!relay.linked()) return exchange->reply(ApiError(503, "no scheduler is connected").response());
        relay.call(
            query,
            [exchange, by_version](const messages::CallReply& reply) {
              exchange->reply(response_to(reply, by_version));
            },
            now);
      });
}

}  // namespace lorafleet::gateway
