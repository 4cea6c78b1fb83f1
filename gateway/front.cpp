// Screens requests and spreads them over the preparation threads.
#include "gateway/front.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <strings.h>

#include <algorithm>

#include "gateway/json_text.h"

namespace lorafleet::gateway {
namespace {

constexpr size_t kLargeBodyBytes = 64 << 10;
constexpr uint64_t kMaxQueuedBytes = uint64_t{256} << 20;
constexpr std::string_view kBearer = "Bearer ";

// Takes the same time wherever the two differ.
bool same_key(std::string_view given, std::string_view key) {
  size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < key.size(); ++i)
    difference |= static_cast<uint8_t>(key[i] ^ (i < given.size() ? given[i] : 0));
  return difference == 0;
}

std::optional<ApiError> check_key(std::string_view authorization, std::string_view key) {
  if (strncasecmp(std::string(authorization).c_str(), std::string(kBearer).c_str(), kBearer.size()) != 0) {
    return ApiError(401, "this server needs an API key: send the header Authorization: Bearer KEY");
  }
  if (!same_key(authorization.substr(kBearer.size()), key)) return ApiError(401, "the API key is wrong");
  return std::nullopt;
}

http::Response no_route(const http::Request& request) {
  return ApiError(404, fmt::format("there is no route {} {}", clipped(request.method), clipped(request.path)))
      .response();
}

bool covers(const Route& route, std::string_view path) {
  return route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path;
}

// Replies with a 404 or a 405 if there is none.
const Route* find_route(const Call& call) {
  std::vector<std::string_view> allowed;
  for (const Route& route : api_routes()) {
    if (!covers(route, call.request.path)) continue;
    if (route.method == call.request.method) return &route;
    allowed.push_back(route.method);
  }
  http::Response response = no_route(call.request);
  if (!allowed.empty()) {
    const std::string methods = fmt::format("{}", fmt::join(allowed, ", "));
    response = ApiError(405, fmt::format("{} takes {}, not {}", clipped(call.request.path), methods,
                                         clipped(call.request.method)))
                   .response();
    response.headers.emplace_back("Allow", methods);
  }
  call.exchange->reply(response);
  return nullptr;
}

bool streams_body(const http::Request& request) {
  return std::ranges::any_of(api_routes(), [&](const Route& route) {
    return route.streams_body && route.method == request.method && covers(route, request.path);
  });
}

// Counts bytes as queued for as long as it lives.
class Queued {
 public:
  Queued(std::shared_ptr<std::atomic<uint64_t>> total, size_t bytes)
      : total_(std::move(total)), bytes_(bytes) {
    *total_ += bytes_;
  }
  Queued(const Queued&) = delete;
  Queued& operator=(const Queued&) = delete;
  ~Queued() { *total_ -= bytes_; }

 private:
  std::shared_ptr<std::atomic<uint64_t>> total_;
  size_t bytes_;
};

http::Response refusal(int status, const std::string& message) {
  return ApiError(status, message).response();
}

}  // namespace

http::Handlers Front::api_handlers() {
  return {.handle =
              [this](http::Request request, std::shared_ptr<http::Exchange> exchange) {
                dispatch({std::move(request), std::move(exchange), std::chrono::steady_clock::now()});
              },
          .screen = [this](const http::Request& request) { return screen(request); },
          .streams_body = streams_body,
          .refusal = refusal};
}

http::Handlers Front::probe_handlers() {
  return {.handle =
              [this](http::Request request, std::shared_ptr<http::Exchange> exchange) {
                const Call call{std::move(request), std::move(exchange), {}};
                if (!serve_probe(services_, call)) call.exchange->reply(no_route(call.request));
              },
          .refusal = refusal};
}

void Front::start() {
  const int threads = std::clamp<int>(std::thread::hardware_concurrency() / 2, 1, 8);
  small_.queue.start(threads);
  large_.queue.start(threads);
}

void Front::stop() {
  stopping_ = true;
  small_.queue.stop();
  large_.queue.stop();
}

bool Front::is_probe(const http::Request& request) const {
  const std::string& path = request.path;
  return request.method == "GET" &&
         (path == "/health" || path == "/ready" || (path == "/metrics" && !separate_metrics_));
}

std::optional<http::Response> Front::screen(const http::Request& request) const {
  if (!services_.settings.api_key || is_probe(request)) return std::nullopt;
  const auto error = check_key(request.header("authorization"), *services_.settings.api_key);
  return error ? std::optional(error->response()) : std::nullopt;
}

void Front::dispatch(Call call) {
  if (is_probe(call.request) && serve_probe(services_, call)) return;
  const Route* route = find_route(call);
  if (route == nullptr) return;
  const size_t bytes = call.request.body.size();
  Lane& lane = bytes < kLargeBodyBytes ? small_ : large_;
  if (*lane.queued_bytes > kMaxQueuedBytes) {
    return call.exchange->reply(
        refusal(429, fmt::format("over {} bytes of requests wait to be read", kMaxQueuedBytes)));
  }
  const auto resume =
      [this, &lane, route, exchange = call.exchange,
       queued = std::make_shared<const Queued>(lane.queued_bytes, bytes)](std::function<void()> task) {
        if (stopping_) return run(*route, *exchange, task);
        lane.queue.post([this, route, exchange, queued, task = std::move(task)] {
          if (!exchange->closed()) run(*route, *exchange, task);
        });
      };
  call.resume = resume;
  resume([this, route, call = std::move(call)] { route->serve(services_, call); });
}

void Front::run(const Route& route, http::Exchange& exchange, const std::function<void()>& task) const {
  try {
    if (stopping_) throw ApiError(503, "the gateway is shutting down");
    task();
  } catch (const std::exception& cause) {
    const ApiError error = ApiError::from(cause);
    // Other messages may quote a prompt.
    if (error.status() == 500) spdlog::error("{} failed: {}", route.path, error.what());
    exchange.reply(error.response());
  }
}

}  // namespace lorafleet::gateway
