// Puts the gateway together: HTTP thread, preparation threads, the relay's thread and the link.
#include "gateway/gateway.h"

#include <thread>

#include "gateway/dispatcher.h"
#include "gateway/jobs/runner.h"
#include "gateway/link/relay_thread.h"
#include "gateway/link/text_cache.h"
#include "gateway/tenants/keyring.h"
#include "gateway/training/sample_futures.h"
#include "http/server.h"

namespace lorafleet::gateway {
namespace {

using namespace std::chrono_literals;

// A load balancer goes on sending new connections until it has seen /ready fail.
constexpr auto kServeNewFor = 5s;
// A client that sends one request after another is told to close its connection, rather than finding it
// closed.
constexpr auto kQuietFor = 200ms;
constexpr auto kLookEvery = 10ms;
constexpr uint64_t kReplyBytesPerTenant = uint64_t{64} << 20;
constexpr auto kUsagePatience = 5s;
constexpr auto kLastUsagePatience = 500ms;  // For a gateway that is to stop at once.

}  // namespace

struct Gateway::State {
  State(const config::RoleSettings& role, config::GatewaySettings given,
        std::function<void(const std::string&)> on_fatal, SchedulerSeries scheduler_series)
      : settings(std::move(given)),
        keys(settings),
        model(std::make_shared<const ServedModel>(load_served_model(role, settings))),
        metrics({role.metrics_adapters, role.metrics_tenants, std::move(scheduler_series)}),
        link(role, settings, *model, keys, metrics, std::move(on_fatal)),
        front(services, role.metrics_port.has_value(), role.host),
        server({.host = role.host,
                .port = settings.port,
                .max_body_bytes = settings.max_body_bytes,
                .max_stream_buffer_bytes = settings.max_stream_buffer_bytes,
                .certificates = settings.ssl_certfile,
                .private_key = settings.ssl_keyfile},
               front.api_handlers()) {
    if (role.metrics_port) {
      probe_server.emplace(http::ServerSetup{.host = role.host, .port = *role.metrics_port},
                           front.probe_handlers());
    }
    services.is_private = server.on_loopback() && !keys.has_keys();
    job_runner.start();
  }

  // Clients get their 503s while the servers can still write.
  ~State() {
    front.stop();
    fetches.stop();
    job_tasks.stop();
    texts.stop();
    link.finish(kLastUsagePatience);
    link.stop();
  }

  const config::GatewaySettings settings;
  Keyring keys;
  const std::shared_ptr<const ServedModel> model;
  Metrics metrics;
  SampleFutures samples;  // It outlives the requests that the link holds.
  RelayThread link;
  TextCache texts{model, link};
  const int job_threads = std::clamp<int>(std::thread::hardware_concurrency() / 4, 1, 4);
  FairQueue job_tasks{{.threads = job_threads + 1, .threads_per_owner = job_threads}};
  FairQueue fetches{{.threads = 32, .threads_per_owner = 8}};
  Services services{
      settings,  model,
      metrics,   link,
      texts,     keys,
      job_tasks, fetches,
      samples,   std::make_shared<ByteBudget>(kReplyBytesPerTenant, "replies that are unfinished or unread")};
  JobRunner job_runner{services};
  Dispatcher front;
  http::Server server;
  std::optional<http::Server> probe_server;
};

Gateway::Gateway(const config::RoleSettings& role, const config::GatewaySettings& settings,
                 std::function<void(const std::string& reason)> on_fatal, SchedulerSeries scheduler_series)
    : state_(std::make_unique<State>(role, settings, std::move(on_fatal), std::move(scheduler_series))) {}

Gateway::~Gateway() = default;

void Gateway::drain(std::chrono::milliseconds timeout) {
  const Time start = Time::clock::now();
  state_->services.draining = true;
  state_->server.stop_keeping_alive();
  state_->front.turn_away_after(start + std::min<std::chrono::milliseconds>(kServeNewFor, timeout / 2));
  for (Time now = start; now < start + timeout; now = Time::clock::now()) {
    if (!state_->server.busy() && now - state_->front.last_active() >= kQuietFor) break;
    std::this_thread::sleep_for(kLookEvery);
  }
  state_->link.finish(kUsagePatience);
}

int Gateway::port() const { return state_->server.port(); }

int Gateway::ready_replicas() const { return state_->link.ready_replicas(); }

}  // namespace lorafleet::gateway
