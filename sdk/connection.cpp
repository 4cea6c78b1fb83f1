// Sends a call, and maps each failure to an Error.
#include "sdk/connection.h"

#include <fmt/format.h>

#include "config/values.h"
#include "http/event_parser.h"
#include "sdk/bodies.h"
#include "sdk/generation_wire.h"
#include "sdk/wire.h"

namespace lorafleet::sdk {
namespace {

using enum Error::Kind;

Server with_plain_url(Server server) {
  try {
    server.url = config::parse_url(server.url);
  } catch (const InputError& error) {
    throw Error(kLocal, error.what());
  }
  return server;
}

}  // namespace

std::string route_to(std::string_view folder, const std::string& id, std::string_view what) {
  if (id.empty()) throw Error(kRefused, fmt::format("{} is empty", what));
  return fmt::format("{}/{}", folder, http::escape(id));
}

void add_parameter(std::string& target, std::string_view name, std::string_view value) {
  if (value.empty()) return;
  target +=
      fmt::format("{}{}={}", target.find('?') == std::string::npos ? '?' : '&', name, http::escape(value));
}

Error::Kind kind_of_status(int status) {
  if (status == 401 || status == 403) return kDenied;
  return status == 429 || status >= 500 ? kUnavailable : kRefused;
}

Client::Connection::Connection(Server server)
    : server_(with_plain_url(std::move(server))), http_({server_.url, server_.api_key, server_.timeout_s}) {}

http::Reply Client::Connection::send(http::Call call) {
  add_parameter(call.target, "tenant", server_.tenant);
  try {
    http::Reply reply = http_.send(call);
    if (reply.status / 100 != 2) refuse(call, reply);
    return reply;
  } catch (const http::NetworkError& error) {
    throw Error(kUnavailable, fmt::format("no whole reply from {}: {}", server_.url, error.what()));
  }
}

std::string Client::Connection::ask_for_line(const std::string& route, std::string json) {
  JsonBody body(std::move(json));
  const http::Call call{.method = "POST", .target = route, .body = &body};
  const http::Reply reply = send(call);
  if (!reply.content_type.starts_with("text/plain")) refuse_stranger(call, reply.status);
  return std::string(config::trim(reply.body));
}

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

void Client::Connection::refuse_stranger(const http::Call& call, int status) const {
  throw Error(kUnavailable,
              fmt::format("{} answered {} {} with HTTP {}, but not as lorafleet does", server_.url,
                          call.method, call.target.substr(0, call.target.find('?')), status),
              status);
}

void Client::Connection::refuse(const http::Call& call, const http::Reply& reply) const {
  const int status = reply.status;
  if (status == 401) {
    throw Error(
        kDenied,
        server_.url + (server_.api_key.empty() ? " needs an API key" : " does not accept the API key"),
        status);
  }
  const std::optional<std::string> message = read_error_message(reply.body);
  if (!message && status == 413)
    throw Error(kRefused, fmt::format("a proxy at {} finds the body too large", server_.url), status);
  if (!message) refuse_stranger(call, status);
  throw Error(kind_of_status(status), *message, status);
}

}  // namespace lorafleet::sdk
