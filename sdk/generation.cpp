// Chat and completions, whole or as a stream of events.
#include <fmt/format.h>

#include "http/event_parser.h"
#include "sdk/bodies.h"
#include "sdk/connection.h"
#include "sdk/generation_wire.h"

namespace lorafleet::sdk {
namespace {

Delivery delivery_to(const Sink& on_text) { return on_text ? Delivery::kStream : Delivery::kWhole; }

}  // namespace

Reply Client::Connection::generate(const std::string& route, std::string json, const Sink& on_text,
                                   const Progress& progress) {
  JsonBody body(std::move(json));
  http::Call call{.method = "POST", .target = route, .body = &body, .progress = progress};
  if (!on_text) return ask(call, read_reply);

  Reply reply;
  bool is_done = false;
  http::EventParser parser;
  const http::EventParser::Sink on_event = [&](std::string_view event) {
    is_done = event == "[DONE]";
    if (is_done) return;
    const std::optional<std::string> text = read_event(event, reply);
    if (!text) refuse_stranger(call, 200);
    if (!text->empty()) on_text(*text);
  };
  call.sink = [&](std::string_view bytes) { parser.feed(bytes, on_event); };
  const http::Reply head = send(call);
  if (!head.content_type.starts_with("text/event-stream")) refuse_stranger(call, head.status);
  // A proxy may have turned a broken stream into a finished one.
  if (!is_done)
    throw Error(Error::Kind::kUnavailable, fmt::format("the stream from {} broke off", server_.url),
                head.status);
  return reply;
}

Reply Client::chat(const std::vector<Message>& messages, const Request& request, const Sink& on_text,
                   const Progress& progress) {
  return connection_->generate("/v1/chat/completions", write_chat(messages, request, delivery_to(on_text)),
                               on_text, progress);
}

Reply Client::complete(const std::string& prompt, const Request& request, const Sink& on_text,
                       const Progress& progress) {
  return connection_->generate("/v1/completions", write_completion(prompt, request, delivery_to(on_text)),
                               on_text, progress);
}

std::vector<std::string> Client::models() { return connection_->ask({.target = "/v1/models"}, read_models); }

}  // namespace lorafleet::sdk
