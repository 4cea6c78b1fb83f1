// Sends calls about jobs, and reads what their routes share.
#include "gateway/jobs/client.h"

#include <fmt/format.h>

#include "base/strings/utf8.h"
#include "gateway/api/json_text.h"
#include "gateway/api/query.h"

namespace lorafleet::gateway {
namespace {

namespace jobs = messages::jobs;
using messages::ServiceCall;

// Such a call is sent again if the link breaks before its answer, so a restart fails no poll and no download.
bool is_repeatable(const jobs::Call::Body& body) {
  if (const auto* command = std::get_if<jobs::Command>(&body))
    return command->verb != jobs::Command::Verb::kDeleteFile;
  return std::holds_alternative<jobs::ListFiles>(body) || std::holds_alternative<jobs::ListJobs>(body) ||
         std::holds_alternative<jobs::ReadContent>(body);
}

}  // namespace

JobClient::~JobClient() {  // NOLINT(bugprone-exception-escape)
  if (unfinished.empty()) return;
  const jobs::Call abandon{tenant, jobs::Command{jobs::Command::Verb::kAbandon, unfinished}};
  services.link.post([body = encode(abandon)](Relay& relay, Time now) {
    if (relay.linked())
      relay.call(ServiceCall{.service = ServiceCall::Service::kJobs, .body = body}, [](const auto&) {}, now);
  });
}

void JobClient::ask(jobs::Call::Body body, const Then& then) {
  const int retries = is_repeatable(body) ? 1 : 0;
  send(encode(jobs::Call{tenant, std::move(body)}), then, retries);
}

void JobClient::send(const std::string& call, const Then& then, int retries) {
  services.link.post([self = shared_from_this(), call, then, retries](Relay& relay, Time now) {
    const auto on_reply = [self, &relay, then, retries, sent = relay.linked(),
                           again = retries > 0 ? call : ""](const messages::CallReply& reply) {
      try {
        if (reply.status == 200) return then(relay, messages::decode<messages::jobs::Answer>(reply.bytes));
        if (reply.status != 503 || !sent || relay.linked()) throw ApiError(reply.status, reply.message);
        if (retries > 0) return self->send(again, then, retries - 1);
        throw ApiError(503,
                       "the link to the scheduler broke before it answered; /v1/files and /v1/batches show "
                       "whether the change was made");
      } catch (const std::exception& error) {
        self->fail(error);
      }
    };
    relay.call(ServiceCall{.service = ServiceCall::Service::kJobs, .body = call}, on_reply, now);
  });
}

void JobClient::answer_with(jobs::Call::Body body, std::string (*json)(const Answer&)) {
  ask(std::move(body),
      [this, json](Relay&, const Answer& answer) { exchange->reply(json_response(json(answer))); });
}

void JobClient::fail(const std::exception& error) const {
  if (!streaming) exchange->reply(ApiError::from(error).response());
}

std::pair<std::string, std::string> split_path(const Call& call, std::string_view prefix) {
  const std::string_view rest = std::string_view(call.request.path).substr(prefix.size());
  const std::string_view id = rest.substr(0, rest.find('/'));
  if (id.empty()) throw_no_route(call);
  return {clipped(id), std::string(rest.substr(id.size()))};
}

void throw_no_route(const Call& call) {
  throw ApiError(404,
                 fmt::format("there is no route {} {}", call.request.method, clipped(call.request.path)));
}

std::string read_metadata(const Field& metadata) {
  constexpr size_t kMaxMetadataPairs = 16;
  constexpr int kMaxKeyCharacters = 64;
  constexpr int kMaxValueCharacters = 512;
  if (!metadata.present()) return {};
  const std::vector<std::string> keys = metadata.keys();
  if (keys.size() > kMaxMetadataPairs)
    metadata.refuse(fmt::format("has {} keys, over the limit of {}", keys.size(), kMaxMetadataPairs));
  std::string pairs;
  for (const std::string& key : keys) {
    const Field value = metadata[key];
    if (count_characters(key) > kMaxKeyCharacters)
      value.refuse(fmt::format("is a key of over {} characters", kMaxKeyCharacters));
    if (!value.is_string() || count_characters(*value.text()) > kMaxValueCharacters)
      value.expected(fmt::format("a string of at most {} characters", kMaxValueCharacters));
    append_item(pairs, json_string(key) + ":" + json_string(*value.text()));
  }
  return "{" + pairs + "}";
}

jobs::Page page_of(const Call& call, int usual_limit, int max_limit) {
  const Query query(call.request);
  const bool all_tenants = query.flag("all", false);
  if (all_tenants && call.caller.role != Role::kOperator)
    throw ApiError(403, "all=true needs an operator's key", "all");
  return {.after = clipped(query.text("after"), 2 * kMaxNameBytes),
          .limit = static_cast<int>(query.integer("limit", 1, max_limit).value_or(usual_limit)),
          .all_tenants = all_tenants};
}

}  // namespace lorafleet::gateway
