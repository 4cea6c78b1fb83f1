// The commands that run one role each.
#include "cli/roles.h"

#include <spdlog/spdlog.h>

#include "cli/address.h"
#include "cli/cpus.h"
#include "gateway/gateway.h"
#include "scheduler/scheduler.h"
#include "worker/worker.h"

namespace lorafleet::cli {
namespace {

void require_metrics_port(const config::RoleSettings& role) {
  require_free_port(role.host, role.metrics_port, "--metrics-port");
}

}  // namespace

void require_gateway_ports(const config::Settings& settings) {
  require_free_port(settings.role.host, settings.gateway.port, "--port");
  require_metrics_port(settings.role);
}

void announce_gateway(const config::Settings& settings, int port) {
  const std::string url = http_url(settings.role.host, port);
  if (!is_loopback(settings.role.host) && !settings.gateway.api_key) {
    spdlog::warn("{} is open to the network with no key; set --api-key or LORAFLEET_API_KEY", url);
  }
  spdlog::info("listening on {}", url);
}

void run_gateway(const config::Settings& settings, Shutdown& shutdown) {
  require_gateway_ports(settings);
  const gateway::Gateway gateway(settings.role, settings.gateway, shutdown.on_fatal());
  announce_gateway(settings, gateway.port());
  shutdown.wait();
}

void run_scheduler(const config::Settings& settings, Shutdown& shutdown) {
  require_metrics_port(settings.role);
  const scheduler::Scheduler scheduler(settings.role, settings.scheduler);
  spdlog::info("listening on {}", scheduler.endpoint());
  shutdown.wait();
}

void run_worker(const config::Settings& settings, Shutdown& shutdown, const StatusReporter& status) {
  require_metrics_port(settings.role);
  config::WorkerSettings own = settings.worker;
  if (!own.threads) own.threads = usable_cpus();
  const worker::Worker worker(settings.role, own, shutdown.on_fatal());
  status.loaded();
  shutdown.wait();
}

}  // namespace lorafleet::cli
