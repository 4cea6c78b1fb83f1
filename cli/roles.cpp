// The commands that run one role each.
#include "cli/roles.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "cli/address.h"
#include "cli/serve/cpus.h"
#include "gateway/gateway.h"
#include "scheduler/scheduler.h"
#include "worker/worker.h"

namespace lorafleet::cli {
namespace {

void require_metrics_port(const config::RoleSettings& role) {
  require_free_port(role.host, role.metrics_port, "--metrics-port");
}

config::WorkerSettings with_default_threads(config::WorkerSettings settings) {
  if (!settings.threads) settings.threads = usable_cpus();
  return settings;
}

// `exposed` is a flag and its value.
void require_insecure(const config::RoleSettings& role, const std::string& exposed, const char* remedy) {
  if (!role.insecure) {
    throw InputError(
        fmt::format("{} would let anyone on the network in: give {}, or --insecure", exposed, remedy));
  }
  spdlog::warn("{} is open to the network with no keys", exposed);
}

}  // namespace

void require_link_keys(const config::Settings& settings) {
  const std::string& endpoint = settings.scheduler.listen;
  if (!is_loopback(host_of(endpoint)) && settings.role.link_keys.empty())
    require_insecure(settings.role, "--listen " + endpoint,
                     "--link-keys DIR, which `lorafleet keys DIR` makes");
}

void require_api_keys(const config::Settings& settings) {
  if (!is_loopback(settings.role.host) && !settings.gateway.api_key && !settings.gateway.api_keys)
    require_insecure(settings.role, "--host " + settings.role.host, "--api-key or --api-keys");
}

void require_gateway_ports(const config::Settings& settings) {
  require_api_keys(settings);
  require_free_port(settings.role.host, settings.gateway.port, "--port");
  require_metrics_port(settings.role);
}

void announce_gateway(const config::Settings& settings, int port) {
  spdlog::info("listening on {}", gateway_url(settings, port));
}

void run_gateway(const config::Settings& settings, Shutdown& shutdown) {
  require_gateway_ports(settings);
  gateway::Gateway gateway(settings.role, settings.gateway, shutdown.on_fatal());
  announce_gateway(settings, gateway.port());
  shutdown.wait();
  if (const auto timeout = shutdown.time_to_drain()) gateway.drain(*timeout);
}

void run_scheduler(const config::Settings& settings, Shutdown& shutdown) {
  require_link_keys(settings);
  require_metrics_port(settings.role);
  const scheduler::Scheduler scheduler(settings.role, settings.scheduler);
  spdlog::info("listening on {}", scheduler.endpoint());
  shutdown.wait();
}

void print_memory_plan(const config::Settings& settings) {
  const std::string plan = worker::describe_memory_plan(settings.role, with_default_threads(settings.worker));
  fmt::print("{}{}", plan, plan.ends_with('\n') ? "" : "\n");
}

void run_worker(const config::Settings& settings, Shutdown& shutdown, const StatusReporter& status) {
  require_metrics_port(settings.role);
  const config::WorkerSettings own = with_default_threads(settings.worker);
  worker::Worker worker(settings.role, own, shutdown.on_fatal());
  status.loaded();
  shutdown.wait();
  if (const auto timeout = shutdown.time_to_drain()) worker.drain(*timeout);
}

}  // namespace lorafleet::cli
