// What many routes do alike.
#include "gateway/api/call.h"

#include <algorithm>

namespace lorafleet::gateway {

void answer_after(void (Relay::*wait)(Relay::Done, Time), const Services& services, const Call& call,
                  std::function<http::Response(const Relay&)> answer) {
  services.link.post([wait, exchange = call.exchange, answer = std::move(answer)](Relay& relay, Time now) {
    const auto done = [&relay, exchange, answer] {
      try {
        exchange->reply(answer(relay));
      } catch (const std::exception& error) {
        exchange->reply(ApiError::from(error).response());
      }
    };
    (relay.*wait)(done, now);
  });
}

void reply_within_budget(const Services& services, const std::string& tenant, http::Exchange& exchange,
                         const http::Response& response) {
  const auto claim = std::make_shared<ByteBudget::Claim>(services.replies, tenant);
  claim->resize(response.body.size());
  exchange.keep(claim);
  exchange.reply(response);
}

std::string read_line(const Field& field, size_t max_bytes) {
  const std::string_view text = *field.required().text(max_bytes);
  if (text.empty() || std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    field.expected("a string that is not empty and has no control characters");
  }
  return std::string(text);
}

void change_catalog(const Services& services, const Call& call, Relay::AdapterCall change) {
  services.link.post([exchange = call.exchange, change = std::move(change)](Relay& relay, Time now) {
    const auto on_reply = [exchange](const messages::CallReply& reply) {
      exchange->reply(reply.status == 200 ? http::Response{.body = reply.message + "\n"}
                                          : ApiError(reply.status, reply.message).response());
    };
    relay.call(change, on_reply, now);
  });
}

std::function<void(std::function<void()>)> resume_among_jobs(const Services& services, std::string tenant,
                                                             std::shared_ptr<http::Exchange> exchange) {
  return [&tasks = services.job_tasks, tenant = std::move(tenant),
          exchange = std::move(exchange)](std::function<void()> task) {
    tasks.post(tenant, [exchange, task = std::move(task)] {
      try {
        if (!exchange->closed()) task();
      } catch (const std::exception& error) {
        exchange->reply(ApiError::from(error).response());
      }
    });
  };
}

Field body_of(const Services& services, const Call& call) {
  return Field::parse_object(call.request.body, services.settings.max_json_depth);
}

}  // namespace lorafleet::gateway
