// Frames responses and streams as HTTP/1.1.
#include "http/exchange.h"
#include <charconv>

#include <fmt/format.h>

#include "http/outbox.h"

namespace lorafleet::http {
namespace {

std::string_view reason_of(int status) {
  constexpr std::pair<int, std::string_view> kReasons[] = {
      {200, "OK"},
      {400, "Bad Request"},
      {401, "Unauthorized"},
      {403, "Forbidden"},
      {404, "Not Found"},
      {405, "Method Not Allowed"},
      {409, "Conflict"},
      {413, "Content Too Large"},
      {429, "Too Many Requests"},
      {431, "Request Header Fields Too Large"},
      {500, "Internal Server Error"},
      {503, "Service Unavailable"},
      {504, "Gateway Timeout"},
      {507, "Insufficient Storage"},
  };
  for (const auto& [code, reason] : kReasons) {
    if (code == status) return reason;
  }
  return "";
}

std::string head_of(const Response& response, bool keep_alive, std::string_view length_line,
                    const Headers& more = {}) {
  std::string head = fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: {}\r\n{}",
                                 response.status, reason_of(response.status), response.content_type,
                                 keep_alive ? "keep-alive" : "close", length_line);
  for (const Headers* headers : {&response.headers, &more}) {
    for (const auto& [name, value] : *headers) head += fmt::format("{}: {}\r\n", name, value);
  }
  return head + "\r\n";
}

std::string length_of(const Response& response) {
  return fmt::format("Content-Length: {}\r\n", response.body.size());
}

}  // namespace

std::string serialize(const Response& response, Framing framing) {
  std::string bytes = head_of(response, framing.keep_alive, length_of(response));
  if (!framing.head_only) bytes += response.body;
  return bytes;
}

Exchange::Exchange(std::shared_ptr<Outbox> outbox, Framing framing)
    : outbox_(std::move(outbox)), framing_(framing) {}

Exchange::~Exchange() { outbox_->put({}, Outbox::State::kBroken); }

void Exchange::add_header(std::string name, std::string value) {
  headers_.emplace_back(std::move(name), std::move(value));
}

void Exchange::on_status(std::function<void(int)> callback) { on_status_ = std::move(callback); }

void Exchange::reply(const Response& response) {
  if (outbox_->body_unread()) framing_.keep_alive = false;
  std::string bytes = begin(response, length_of(response));
  if (!framing_.head_only) bytes += response.body;
  outbox_->put(std::move(bytes), Outbox::State::kComplete);
}

void Exchange::start_stream(const Response& head) {
  const std::string_view length_line = framing_.chunks ? "Transfer-Encoding: chunked\r\n" : "";
  outbox_->put(begin(head, length_line) + frame(head.body), Outbox::State::kOpen);
}

void Exchange::write(std::string_view piece) {
  if (!piece.empty()) outbox_->put(frame(piece), Outbox::State::kOpen);
}

void Exchange::finish() {
  outbox_->put(framing_.chunks && !framing_.head_only ? "0\r\n\r\n" : "", Outbox::State::kComplete);
}

void Exchange::when_written(std::function<void()> callback) {
  outbox_->wish({.on_written = std::move(callback)});
}

void Exchange::read_body(size_t max_bytes, std::function<void(std::string, bool)> callback) {
  outbox_->wish({.on_body = std::move(callback), .body_bytes = max_bytes});
}

void Exchange::on_close(std::function<void()> callback) { outbox_->on_broken(std::move(callback)); }

bool Exchange::closed() const { return outbox_->broken(); }

size_t Exchange::unsent_bytes() const { return outbox_->waiting_bytes(); }

void Exchange::keep(std::shared_ptr<const void> owned) { outbox_->keep(std::move(owned)); }

std::string Exchange::begin(const Response& response, std::string_view length_line) {
  if (on_status_ && !closed()) on_status_(response.status);
  return head_of(response, framing_.keep_alive, length_line, headers_);
}

std::string Exchange::frame(std::string_view piece) const {
  // An empty chunk would end the stream.
  if (piece.empty() || framing_.head_only) return {};
  return framing_.chunks ? fmt::format("{:x}\r\n{}\r\n", piece.size(), piece) : std::string(piece);
}

std::pair<int, std::string_view> parse_own_response(std::string_view bytes) {
  int status = 0;
  std::from_chars(bytes.begin() + bytes.find(' ') + 1, bytes.end(), status);
  return {status, bytes.substr(bytes.find("\r\n\r\n") + 4)};
}

}  // namespace lorafleet::http
