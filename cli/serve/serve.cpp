// `lorafleet serve`: a scheduler and a gateway in this process, and workers as its children.
#include "cli/serve/serve.h"

#include <spdlog/spdlog.h>

#include <cstdio>
#include <future>
#include <utility>

#include "base/error.h"
#include "cli/address.h"
#include "cli/roles.h"
#include "cli/serve/cpus.h"
#include "cli/serve/greeting.h"
#include "cli/serve/supervisor.h"
#include "cli/serve/worker_commands.h"
#include "gateway/gateway.h"
#include "hub/locate.h"
#include "scheduler/metrics/metrics.h"
#include "scheduler/scheduler.h"
#include "text/chat_template.h"
#include "worker/worker.h"

namespace lorafleet::cli {
namespace {

constexpr std::chrono::milliseconds kTendPeriod{25};

Machine this_machine(const config::Settings& settings) {
  const bool wants_gpus = settings.replicas > 0 && settings.worker.device != config::Device::kCpu;
  return {.gpus = wants_gpus ? worker::visible_gpus() : 0, .cpus = usable_cpus()};
}

Prompt prompt_to_try(const config::Settings& settings) {
  const auto folder =
      model::locate_model(settings.role.model, settings.role.revision, model::ModelFiles::kText);
  if (!std::filesystem::exists(folder / "tokenizer.json")) return Prompt::kTokenIds;
  try {
    return text::ChatTemplate::load(folder, settings.gateway.chat_template) ? Prompt::kChat : Prompt::kText;
  } catch (const InputError&) {
    // The gateway has warned that the template is unusable.
    return Prompt::kText;
  }
}

}  // namespace

void run_serve(const config::Settings& settings, const config::Environment& environment, Shutdown& shutdown) {
  require_link_keys(settings);
  require_gateway_ports(settings);
  std::vector<Launch> launches = plan_replicas(settings, environment, this_machine(settings));
  const bool scales = settings.scheduler.max_replicas > settings.scheduler.min_replicas;
  const bool starts_idle = scales && settings.scheduler.min_replicas == 0;
  // The first request should not wait for a download.
  if (starts_idle && settings.worker.load_format != config::LoadFormat::kDummy)
    model::locate_model(settings.role.model, settings.role.revision, model::ModelFiles::kWeights);

  // One process has one metrics port, and it is the gateway's.
  config::RoleSettings scheduler_role = settings.role;
  scheduler_role.metrics_port.reset();
  const scheduler::Scheduler scheduler(scheduler_role, settings.scheduler);
  spdlog::info("the scheduler is at {}", scheduler.endpoint());

  config::GatewaySettings gateway_settings = settings.gateway;
  gateway_settings.scheduler = reachable(scheduler.endpoint());
  for (Launch& launch : launches) launch.arguments.push_back("--scheduler=" + gateway_settings.scheduler);

  // Made first so as to be destroyed last: clients hear that the gateway is stopping, not that their worker
  // died.
  Supervisor supervisor(std::move(launches), std::chrono::milliseconds(settings.role.drain_timeout_ms));
  gateway::Gateway gateway(
      settings.role, gateway_settings, shutdown.on_fatal(),
      [&scheduler](const auto& status, auto& out) { scheduler.metrics().add_to(status, out); });
  announce_gateway(settings, gateway.port());
  const std::string welcome =
      greeting(settings, scheduler.stored_adapters(), reachable(gateway_url(settings, gateway.port())),
               prompt_to_try(settings));

  bool has_served = false;
  bool has_greeted = false;
  const auto tend = [&] {
    has_served = has_served || gateway.ready_replicas() > 0;
    if ((has_served || starts_idle) && !std::exchange(has_greeted, true)) {
      std::fputs(welcome.c_str(), stdout);
      std::fflush(stdout);
    }
    supervisor.tend(scales ? scheduler.desired_replicas() : settings.replicas, has_served);
  };
  while (!shutdown.wait_for(kTendPeriod)) tend();
  if (const auto timeout = shutdown.time_to_drain()) {
    // The last requests may still need a worker to be started.
    auto drained = std::async(std::launch::async, [&] { gateway.drain(*timeout); });
    while (drained.wait_for(kTendPeriod) == std::future_status::timeout) tend();
  }
}

}  // namespace lorafleet::cli
