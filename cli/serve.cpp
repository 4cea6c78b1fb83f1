// `lorafleet serve`: a scheduler and a gateway in this process, and workers as its children.
#include "cli/serve.h"

#include <spdlog/spdlog.h>

#include <cstdio>

#include "cli/address.h"
#include "cli/cpus.h"
#include "cli/greeting.h"
#include "cli/replicas.h"
#include "cli/roles.h"
#include "cli/supervisor.h"
#include "config/error.h"
#include "gateway/gateway.h"
#include "model/hub.h"
#include "scheduler/metrics.h"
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
  require_gateway_ports(settings);
  std::vector<Launch> launches = plan_replicas(settings, environment, this_machine(settings));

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
  Supervisor supervisor(std::move(launches));
  const gateway::Gateway gateway(
      settings.role, gateway_settings, shutdown.on_fatal(),
      [&scheduler](const auto& status, auto& out) { scheduler.metrics().add_to(status, out); });
  announce_gateway(settings, gateway.port());
  const std::string welcome =
      greeting(settings, reachable(http_url(settings.role.host, gateway.port())), prompt_to_try(settings));

  bool has_served = false;
  while (!shutdown.wait_for(kTendPeriod)) {
    if (!has_served && gateway.ready_replicas() > 0) {
      has_served = true;
      std::fputs(welcome.c_str(), stdout);
      std::fflush(stdout);
    }
    supervisor.tend(has_served);
  }
}

}  // namespace lorafleet::cli
