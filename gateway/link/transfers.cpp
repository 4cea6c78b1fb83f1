// A transfer is owned by the one callback that it waits for, so it ends when the client or the link does.
#include "gateway/link/transfers.h"

namespace lorafleet::gateway {
namespace {

using messages::CallReply;

struct Transfer {
  Transfer(RelayThread& over, std::shared_ptr<http::Exchange> with, OnCommitted then = {})
      : link(over), exchange(std::move(with)), on_committed(std::move(then)) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  ~Transfer() {  // NOLINT(bugprone-exception-escape): only if memory has run out.
    if (id == messages::CallId{}) return;
    link.post([transfer = id](Relay& relay, Time now) {
      if (relay.linked())
        relay.call(messages::AbandonTransfer{.transfer = transfer}, [](const CallReply&) {}, now);
    });
  }

  RelayThread& link;
  std::shared_ptr<http::Exchange> exchange;
  OnCommitted on_committed;
  messages::CallId id = {};  // While the scheduler keeps something for it.
};

using OnReply = void (*)(const std::shared_ptr<Transfer>&, Relay&, const CallReply&);

void call(const std::shared_ptr<Transfer>& transfer, Relay::AdapterCall message, OnReply on_reply) {
  transfer->link.post([transfer, message = std::move(message), on_reply](Relay& relay, Time now) mutable {
    relay.call(
        std::move(message),
        [transfer, &relay, on_reply](const CallReply& reply) { on_reply(transfer, relay, reply); }, now);
  });
}

void end_upload(const std::shared_ptr<Transfer>& transfer, Relay& relay, const CallReply& reply) {
  transfer->id = {};
  if (reply.status == 200) return transfer->on_committed(relay, transfer->exchange, reply);
  transfer->exchange->reply(ApiError(reply.status, reply.message).response());
}

void continue_upload(const std::shared_ptr<Transfer>& transfer, Relay& relay, const CallReply& reply) {
  if (reply.status != 200) return end_upload(transfer, relay, reply);
  if (transfer->id == messages::CallId{}) transfer->id = reply.call;
  transfer->exchange->read_body(messages::kChunkBytes, [transfer](std::string piece, bool last) {
    call(transfer, messages::UploadChunk{.transfer = transfer->id, .bytes = std::move(piece), .last = last},
         last ? end_upload : continue_upload);
  });
}

void continue_backup(const std::shared_ptr<Transfer>& transfer, Relay& /*relay*/, const CallReply& reply) {
  http::Exchange& exchange = *transfer->exchange;
  const bool first = transfer->id == messages::CallId{};
  if (reply.status != 200 || reply.bytes.empty()) {
    transfer->id = {};
    // A stream that fails is left unfinished, which closes its connection.
    if (reply.status == 200) exchange.finish();
    if (reply.status != 200 && first) exchange.reply(ApiError(reply.status, reply.message).response());
    return;
  }
  if (first) {
    transfer->id = reply.call;
    exchange.start_stream({.content_type = "application/x-tar",
                           .body = reply.bytes,
                           .headers = {{"Content-Disposition", R"(attachment; filename="catalog.tar")"}}});
  } else {
    exchange.write(reply.bytes);
  }
  exchange.when_written(
      [transfer] { call(transfer, messages::ReadBackup{.transfer = transfer->id}, continue_backup); });
}

}  // namespace

void send_body(RelayThread& link, std::shared_ptr<http::Exchange> exchange, Relay::AdapterCall begin,
               OnCommitted on_committed) {
  call(std::make_shared<Transfer>(link, std::move(exchange), std::move(on_committed)), std::move(begin),
       continue_upload);
}

void stream_backup(RelayThread& link, std::shared_ptr<http::Exchange> exchange) {
  call(std::make_shared<Transfer>(link, std::move(exchange)), messages::ReadBackup{}, continue_backup);
}

}  // namespace lorafleet::gateway
