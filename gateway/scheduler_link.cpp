// Carries the connection's events and the clients' tasks to the relay's thread.
#include "gateway/scheduler_link.h"

#include <spdlog/spdlog.h>

namespace lorafleet::gateway {
namespace {

constexpr std::chrono::milliseconds kTick{100};

}  // namespace

SchedulerLink::SchedulerLink(const config::RoleSettings& role, const config::GatewaySettings& settings,
                             const ServedModel& model, Metrics& metrics,
                             std::function<void(const std::string&)> on_fatal)
    : relay_({.base_name = model.name,
              .patience = std::chrono::milliseconds(settings.unavailable_timeout_ms),
              .canary_seed = std::random_device()(),
              .send = [this](messages::Epoch epoch,
                             messages::Message message) { connection_.send(epoch, std::move(message)); }},
             metrics),
      connection_({.endpoint = settings.scheduler,
                   .kind = messages::PeerKind::kGateway,
                   .fingerprint = model.fingerprint,
                   .timeout_ms = role.link_timeout_ms,
                   .keys = role.link_keys},
                  events(settings.scheduler, std::move(on_fatal))) {
  queue_.start(1);
  queue_.repeat(kTick, [this] { relay_.tick(std::chrono::steady_clock::now()); });
}

void SchedulerLink::post(std::function<void(Relay&, Time)> task) {
  queue_.post([this, task = std::move(task)] {
    task(relay_, std::chrono::steady_clock::now());
    ready_replicas_ = relay_.ready_replicas();
  });
}

void SchedulerLink::stop() {
  queue_.stop();
  relay_.shut_down();
}

messages::ConnectionEvents SchedulerLink::events(const std::string& endpoint,
                                                 std::function<void(const std::string&)> on_fatal) {
  return {
      .on_up =
          [this, endpoint](messages::Epoch epoch) {
            spdlog::info("the gateway is connected to the scheduler at {}", endpoint);
            post([epoch](Relay& relay, Time) { relay.link_up(epoch); });
          },
      .on_message =
          [this](messages::Message message) {
            post([message = std::move(message)](Relay& relay, Time now) { relay.receive(message, now); });
          },
      .on_down =
          [this](const std::string& reason) {
            spdlog::warn("the gateway lost the scheduler: {}", reason);
            post([](Relay& relay, Time now) { relay.link_down(now); });
          },
      .on_refused =
          [endpoint, on_fatal = std::move(on_fatal)](const std::string& reason) {
            on_fatal("the scheduler at " + endpoint + " refused this gateway: " + reason);
          },
  };
}

}  // namespace lorafleet::gateway
