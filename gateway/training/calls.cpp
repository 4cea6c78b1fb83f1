// Carries calls to the scheduler's training service, and finds and downloads the versions that it makes.
#include "gateway/training/calls.h"

#include <fmt/format.h>

#include <random>

#include "gateway/api/json_text.h"
#include "gateway/api/query.h"
#include "messages/catalog.h"

namespace lorafleet::gateway {
namespace {

void send_to_training(const Services& services, const KeptCall& call, const std::string& body,
                      bool may_repeat, const std::function<void(const messages::RunAnswer&)>& then) {
  services.link.post([=, &services](Relay& relay, Time now) {
    const auto on_reply = [=, &services, &relay,
                           was_linked = relay.linked()](const messages::CallReply& reply) {
      const bool link_broke = reply.status == 503 && was_linked && !relay.linked();
      if (link_broke && may_repeat) return send_to_training(services, call, body, false, then);
      call->resume([reply, then] {
        if (reply.status != 200) throw ApiError(reply.status, reply.message);
        then(messages::decode<messages::RunAnswer>(reply.bytes));
      });
    };
    relay.call(messages::ServiceCall{.service = messages::ServiceCall::Service::kTraining, .body = body},
               on_reply, now);
  });
}

// A stream that fails is left unfinished, which closes its connection.
void send_file(RelayThread& link, const std::shared_ptr<http::Exchange>& exchange,
               const messages::ReadFile& read) {
  link.post([&link, exchange, read](Relay& relay, Time now) {
    const auto on_reply = [&link, exchange, read](const messages::CallReply& reply) {
      if (reply.status != 200) {
        const std::string missing =
            fmt::format("the version has no file {}", json_string(clipped(read.name)));
        if (read.offset == 0)
          exchange->reply(ApiError(reply.status, reply.status == 404 ? missing : reply.message).response());
        return;
      }
      if (read.name.empty())
        return exchange->reply(json_response(fmt::format(R"({{"files":{}}})", json_strings(reply.files))));
      if (read.offset == 0) exchange->start_stream({.content_type = "application/octet-stream"});
      if (!reply.bytes.empty()) exchange->write(reply.bytes);
      if (reply.bytes.size() < messages::kChunkBytes) return exchange->finish();
      messages::ReadFile next = read;
      next.offset += reply.bytes.size();
      exchange->when_written([&link, exchange, next] { send_file(link, exchange, next); });
    };
    relay.call(read, on_reply, now);
  });
}

}  // namespace

KeptCall keep_call(const Call& call) {
  return std::make_shared<const Call>(Call{.exchange = call.exchange,
                                           .arrival = call.arrival,
                                           .resume = call.resume,
                                           .caller = call.caller,
                                           .trace = call.trace,
                                           .log = call.log});
}

void ask_training(const Services& services, const KeptCall& call, messages::RunCall::Body body,
                  const std::function<void(const messages::RunAnswer&)>& then) {
  const bool may_repeat = !std::holds_alternative<messages::AddExamples>(body);
  send_to_training(services, call, encode(messages::RunCall{call->caller.tenant, std::move(body)}),
                   may_repeat, then);
}

void with_own_version(const Services& services, const KeptCall& call, const std::string& name,
                      const std::function<void(const std::optional<messages::AdapterVersion>&)>& then) {
  if (services.model->without_alias(name) == services.model->name) return then(std::nullopt);
  services.link.post([call, name, then](Relay& relay, Time now) {
    const auto find = [&relay, call, name, then] {
      try {
        if (!relay.linked()) throw ApiError(503, "no scheduler is connected");
        const std::optional<NamedVersion> found = relay.catalog().find_model(call->caller.tenant, name);
        if (found && found->entry.tenant != call->caller.tenant && call->caller.role != Role::kOperator)
          throw ApiError(403, fmt::format("{} is shared, so only an operator may train or download it",
                                          json_string(clipped(name))));
        call->resume(
            [then, version = found ? std::optional(found->version) : std::nullopt] { then(version); });
      } catch (const std::exception& error) {
        call->exchange->reply(ApiError::from(error).response());
      }
    };
    relay.await_catalog(find, now);
  });
}

messages::RunRecord new_record(const Call& call, std::string id, model::LoraShape shape,
                               std::optional<uint64_t> seed) {
  return {.id = std::move(id),
          .by = call.caller.who(),
          .share = call.caller.share,
          .tokens_per_minute = call.caller.limits.tokens_per_minute.value_or(0),
          .start = {std::move(shape), seed.value_or(std::random_device()() >> 1)}};
}

void download_adapter(const Services& services, const Call& call) {
  const std::string file = Query(call.request, {"file"}).text("file");
  with_own_version(services, keep_call(call), call.request.path.substr(kDownloadPrefix.size()),
                   [&link = services.link, exchange = call.exchange,
                    file](const std::optional<messages::AdapterVersion>& version) {
                     if (!version)
                       throw ApiError(404, "that is the base model, and only adapters can be downloaded");
                     send_file(link, exchange, {.digest = version->digest, .name = file});
                   });
}

}  // namespace lorafleet::gateway
