// The log lies in the scheduler's catalog, and is read a page at a time.
#include "gateway/routes/changes.h"

#include <fmt/format.h>

#include "gateway/api/json_text.h"
#include "gateway/api/query.h"
#include "gateway/routes/adapters_json.h"
#include "messages/decode.h"

namespace lorafleet::gateway {
namespace {

constexpr int kUsualChanges = 100;
constexpr int kMaxChanges = 1000;

http::Response changes_response(const messages::CallReply& reply) try {
  if (reply.status != 200) throw ApiError(reply.status, reply.message);
  const auto page = messages::decode<messages::ChangePage>(reply.bytes);
  std::string items;
  for (const messages::LoggedChange& change : page.changes) {
    append_item(items,
                fmt::format(R"({{"id":{},"created":{},"tenant":{},"adapter":{},"by":{},"change":{}}})",
                            change.id, change.time_s, text_or_null(change.tenant), json_string(change.name),
                            json_string(change.by), json_string(change.what)));
  }
  return json_response(fmt::format(R"({{"object":"list","data":[{}],"has_more":{}}})", items, page.has_more));
} catch (const std::exception& error) {
  return ApiError::from(error).response();
}

}  // namespace

void list_changes(const Services& services, const Call& call) {
  const Query query(call.request, {"adapter", "all", "after", "limit"});
  const messages::ReadChanges read{
      .tenant = call.caller.tenant,
      .all_tenants = query.flag("all", false),
      .name = query.text("adapter"),
      .before_id = query.integer("after", 1, INT64_MAX).value_or(INT64_MAX),
      .limit = static_cast<int>(query.integer("limit", 1, kMaxChanges).value_or(kUsualChanges))};
  if (read.all_tenants && call.caller.role != Role::kOperator)
    throw ApiError(403, "all=true needs an operator's key", "all");
  services.link.post([read, exchange = call.exchange](Relay& relay, Time now) {
    relay.call(
        read, [exchange](const messages::CallReply& reply) { exchange->reply(changes_response(reply)); },
        now);
  });
}

}  // namespace lorafleet::gateway
