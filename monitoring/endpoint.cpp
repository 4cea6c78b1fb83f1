// Answers health, readiness and metrics probes.
#include "monitoring/endpoint.h"

#include "http/server.h"
#include "monitoring/exposition.h"

namespace lorafleet::monitoring {

std::optional<http::Response> answer_probe(std::string_view path, const Probes& probes) {
  if (path == "/health") return http::Response{.body = "ok\n"};
  if (path == "/ready") {
    return probes.ready()
               ? http::Response{.body = "ready\n"}
               : http::Response{.status = 503, .body = "not ready\n", .headers = {{"Retry-After", "1"}}};
  }
  if (path == "/metrics") return http::Response{.content_type = kExpositionType, .body = probes.metrics()};
  return std::nullopt;
}

struct Endpoint::State {
  State(const std::string& host, int port, Probes probes)
      : server({.host = host, .port = port},
               {.handle = [probes = std::move(probes)](const http::Request& request, const auto& exchange) {
                 const auto answer =
                     request.method == "GET" ? answer_probe(request.path, probes) : std::nullopt;
                 exchange->reply(answer.value_or(http::Response{
                     .status = 404, .body = "this port serves GET /health, /ready and /metrics alone\n"}));
               }}) {}

  http::Server server;
};

Endpoint::Endpoint(const std::string& host, int port, Probes probes)
    : state_(std::make_unique<State>(host, port, std::move(probes))) {}

Endpoint::~Endpoint() = default;

int Endpoint::port() const { return state_->server.port(); }

}  // namespace lorafleet::monitoring
