// Screens requests and spreads them over the preparation threads.
#include "gateway/dispatcher.h"

#include <fmt/format.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <any>

#include "gateway/api/json_text.h"
#include "gateway/api/query.h"
#include "gateway/api/site.h"
#include "gateway/routes/table.h"
#include "gateway/tenants/keyring.h"
#include "gateway/tenants/request_log.h"
#include "gateway/training/tinker.h"

namespace lorafleet::gateway {
namespace {

constexpr size_t kLargeBodyBytes = 64 << 10;
constexpr size_t kHugeBodyBytes = 1 << 20;  // The memory that reading one took goes back to the system.
constexpr uint64_t kBodyBytesPerTenant = uint64_t{64} << 20;
constexpr uint64_t kRequestOverheadBytes = 4 << 10;
constexpr const char* kClosedToRequests = "the gateway is shutting down";

http::Response no_route(const http::Request& request) {
  return ApiError(404, fmt::format("there is no route {} {}", clipped(request.method), clipped(request.path)))
      .response();
}

bool covers(const Route& route, std::string_view path) {
  return route.path.size() > 1 && route.path.ends_with('/') ? path.starts_with(route.path)
                                                            : path == route.path;
}

const Route* find_route(const http::Request& request) {
  const auto found = std::ranges::find_if(api_routes(), [&](const Route& route) {
    return route.method == request.method && covers(route, request.path);
  });
  return found == api_routes().end() ? nullptr : &*found;
}

// A 405 if the path takes other methods, and otherwise a 404.
http::Response unrouted(const http::Request& request) {
  std::vector<std::string_view> allowed;
  for (const Route& route : api_routes()) {
    if (covers(route, request.path)) allowed.push_back(route.method);
  }
  if (allowed.empty()) return no_route(request);
  const std::string methods = fmt::format("{}", fmt::join(allowed, ", "));
  http::Response response = ApiError(405, fmt::format("{} takes {}, not {}", clipped(request.path), methods,
                                                      clipped(request.method)))
                                .response();
  response.headers.emplace_back("Allow", methods);
  return response;
}

bool streams_body(const http::Request& request) {
  const Route* route = find_route(request);
  return route != nullptr && route->streams_body;
}

// An operator who names a tenant keeps its role, and takes that tenant's names and terms.
Caller acting_for(const Caller& holder, const http::Request& request, const Keyring& keys) {
  const std::optional<std::string> tenant = Query(request).find("tenant");
  if (!tenant) return holder;
  if (holder.role != Role::kOperator) {
    if (*tenant == holder.tenant) return holder;
    throw ApiError(403, "only an operator's key may act for another tenant", "tenant");
  }
  if (!config::is_tenant_name(*tenant)) {
    throw ApiError(
        400, fmt::format("tenant must be {}, not {}", config::kTenantNameRule, json_string(clipped(*tenant))),
        "tenant");
  }
  Caller caller = keys.caller_for(*tenant);
  caller.name = holder.name;
  caller.role = Role::kOperator;
  return caller;
}

int threads_per_tenant() { return std::clamp<int>(std::thread::hardware_concurrency() / 2, 1, 8); }

http::Response refusal(int status, const std::string& message) {
  return ApiError(status, message).response();
}

}  // namespace

Dispatcher::Dispatcher(const Services& services, bool separate_metrics, const std::string& host)
    : services_(services),
      separate_metrics_(separate_metrics),
      allowed_hosts_(services.settings.allowed_hosts),
      bodies_(std::make_shared<ByteBudget>(kBodyBytesPerTenant, "request bodies that wait to be read")),
      small_({.threads = threads_per_tenant() + 3, .threads_per_owner = threads_per_tenant()}),
      large_({.threads = threads_per_tenant() + 1,
              .threads_per_owner = threads_per_tenant(),
              .low_priority = true}) {
  if (host != "localhost" && host.find_first_not_of("0123456789.") != std::string::npos)
    allowed_hosts_.push_back(host);
}

http::Handlers Dispatcher::api_handlers() {
  return {.handle =
              [this](http::Request request, std::shared_ptr<http::Exchange> exchange) {
                dispatch({std::move(request), std::move(exchange), std::chrono::steady_clock::now()});
              },
          .screen =
              [this](http::Request& request) {
                std::optional<http::Response> refused =
                    answer_preflight(request, services_.settings.allowed_origins);
                Caller caller;
                if (!refused) refused = screen(request, caller);
                if (!refused && !is_probe(request)) give_room(request, caller);
                return refused;
              },
          .streams_body = streams_body,
          .refusal = refusal,
          .reply_headers =
              [this](const http::Request& request) {
                return cors_headers(request, services_.settings.allowed_origins);
              }};
}

http::Handlers Dispatcher::probe_handlers() {
  return {.handle =
              [this](http::Request request, std::shared_ptr<http::Exchange> exchange) {
                const Call call{std::move(request), std::move(exchange), {}};
                if (!serve_probe(services_, call)) call.exchange->reply(no_route(call.request));
              },
          .refusal = refusal};
}

void Dispatcher::stop() {
  stopping_ = true;
  small_.stop();
  large_.stop();
}

bool Dispatcher::is_probe(const http::Request& request) const {
  const std::string& path = request.path;
  return request.method == "GET" &&
         (path == "/health" || path == "/ready" || (path == "/metrics" && !separate_metrics_));
}

// Its caller is set as soon as that is known, so that a refusal is logged with the tenant.
void Dispatcher::admit(const http::Request& request, Caller& caller) const {
  if (is_probe(request) && request.path != "/metrics") return;
  if (!services_.keys.has_keys())
    require_own_site(request, allowed_hosts_, services_.settings.allowed_origins, services_.is_private);
  const Route* route = find_route(request);
  if (route != nullptr && !route->needs_key) return;
  // Anthropic's and Tinker's clients send the key in a header of their own. Tinker's insists on a prefix.
  const std::string_view authorization = request.header("authorization");
  std::string_view own_header = request.header("x-api-key");
  if (constexpr std::string_view kTinkers = "tml-";
      request.path.starts_with(kTinkerPrefix) && own_header.starts_with(kTinkers))
    own_header.remove_prefix(kTinkers.size());
  caller = services_.keys.identify(authorization.empty() && !own_header.empty()
                                       ? "Bearer " + std::string(own_header)
                                       : std::string(authorization));
  const Role needed = is_probe(request) ? Role::kOperator : route != nullptr ? route->role : Role::kUser;
  if (caller.role < needed) {
    throw ApiError(403, fmt::format("{} {} needs the key of {}", request.method, clipped(request.path),
                                    needed == Role::kAdmin ? "an admin or an operator" : "an operator"));
  }
  caller = acting_for(caller, request, services_.keys);
  if (!is_probe(request) && request.connected > turn_away_after_.load())
    throw ApiError(503, kClosedToRequests);
  if (route == nullptr || !route->generates) return;
  if (const std::optional<ApiError> barred = services_.link.bars().objection_to(caller, Time::clock::now()))
    throw ApiError(*barred);
}

std::optional<http::Response> Dispatcher::screen(const http::Request& request, Caller& caller) const {
  try {
    admit(request, caller);
    return std::nullopt;
  } catch (const ApiError& error) {
    return refuse(request, caller, error);
  }
}

// The server calls `reserve_body` only while `request` is where it is now. Its copies keep the room.
void Dispatcher::give_room(http::Request& request, const Caller& caller) const {
  const auto claim = std::make_shared<ByteBudget::Claim>(bodies_, caller.tenant);
  request.reserve_body = [this, &request, caller, claim](uint64_t bytes) -> std::optional<http::Response> {
    try {
      claim->resize(bytes + kRequestOverheadBytes);
      return std::nullopt;
    } catch (const ApiError& error) {
      return refuse(request, caller, error);
    }
  };
}

http::Response Dispatcher::refuse(const http::Request& request, const Caller& caller,
                                  const ApiError& error) const {
  const std::string trace = trace_of(request);
  if (!is_probe(request)) RequestLog(request, trace, caller.tenant).set_status(error.status());
  if (const Route* route = find_route(request); error.status() == 429 && route != nullptr && route->generates)
    services_.metrics.count_request(error.status(), caller.tenant);
  http::Response response = error.response();
  response.headers.emplace_back(kTraceHeader, trace);
  return response;
}

void Dispatcher::dispatch(Call call) {
  // The keys may have changed while the body was read.
  if (const auto refused = screen(call.request, call.caller)) return call.exchange->reply(*refused);
  if (is_probe(call.request) && serve_probe(services_, call)) return;
  call.trace = trace_of(call.request);
  call.log = {new RequestLog(call.request, call.trace, call.caller.tenant),
              [last_active = last_active_](const RequestLog* ended) {
                *last_active = Time::clock::now();
                delete ended;
              }};
  call.exchange->add_header(kTraceHeader, call.trace);
  call.exchange->on_status([log = call.log](int status) { log->set_status(status); });
  const Route* route = find_route(call.request);
  if (route == nullptr) return call.exchange->reply(unrouted(call.request));
  const size_t bytes = call.request.body.size();
  const auto room = std::make_shared<const std::any>(std::move(call.request.reserve_body));
  if (route->streams_body) call.exchange->keep(room);
  const auto resume = [this, &queue = bytes < kLargeBodyBytes ? small_ : large_, route, room,
                       exchange = call.exchange, tenant = call.caller.tenant,
                       is_huge = bytes >= kHugeBodyBytes](std::function<void()> task) {
    if (stopping_) return run(*route, *exchange, task);
    queue.post(tenant, [this, route, exchange, room, is_huge, task = std::move(task)]() mutable {
      if (!exchange->closed()) run(*route, *exchange, task);
      task = nullptr;
      if (is_huge) malloc_trim(0);
    });
  };
  call.resume = resume;
  resume([this, route, call = std::move(call)] { route->serve(services_, call); });
}

void Dispatcher::run(const Route& route, http::Exchange& exchange, const std::function<void()>& task) const {
  try {
    if (stopping_) throw ApiError(503, kClosedToRequests);
    task();
  } catch (const std::exception& cause) {
    const ApiError error = ApiError::from(cause);
    // Other messages may quote a prompt.
    if (error.status() == 500) spdlog::error("{} failed: {}", route.path, error.what());
    exchange.reply(error.response());
  }
}

}  // namespace lorafleet::gateway
