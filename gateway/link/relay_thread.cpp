// Carries the connection's events and the clients' tasks to the relay's thread.
#include "gateway/link/relay_thread.h"

#include <spdlog/spdlog.h>

#include <future>

namespace lorafleet::gateway {
namespace {

constexpr std::chrono::milliseconds kRelayTick{100};

}  // namespace

RelayThread::RelayThread(const config::RoleSettings& role, const config::GatewaySettings& settings,
                         const ServedModel& model, const Keyring& keys, Metrics& metrics,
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
  relay_.set_quotas(keys.quotas());
  queue_.start(1);
  queue_.repeat(kRelayTick, [this, &keys] {
    relay_.set_quotas(keys.quotas());
    const Time now = Time::clock::now();
    relay_.tick(now);
    reporter_.poll(now);
  });
}

void RelayThread::post(std::function<void(Relay&, Time)> task) {
  queue_.post([this, task = std::move(task)] {
    const Time now = Time::clock::now();
    task(relay_, now);
    reporter_.poll(now);
    ready_replicas_ = relay_.ready_replicas();
    if (!relay_.has_backlog() || std::exchange(turn_is_posted_, true)) return;
    post([this](Relay& relay, Time then) {
      turn_is_posted_ = false;
      relay.work_off_backlog(then);
    });
  });
}

void RelayThread::after_usage_is_stored(std::function<void(Relay&, Time)> task) {
  const auto run = [this, task = std::move(task)] { task(relay_, Time::clock::now()); };
  post([this, run](Relay& relay, Time now) {
    relay.await_catalog([this, run] { reporter_.flush(run, Time::clock::now()); }, now);
  });
}

void RelayThread::finish(std::chrono::milliseconds patience) {
  const auto stored = std::make_shared<std::promise<void>>();
  const std::future<void> wait = stored->get_future();
  post([this, stored](Relay& relay, Time) {
    relay.end_requests();
    if (!relay.accounts().meter().has_ended_requests()) return stored->set_value();
    after_usage_is_stored([stored](Relay& later, Time) {
      if (later.accounts().meter().has_ended_requests())
        spdlog::warn("the scheduler has not stored the usage of the last requests");
      stored->set_value();
    });
  });
  wait.wait_for(patience);
}

void RelayThread::stop() {
  queue_.stop();
  relay_.shut_down();
}

messages::ConnectionEvents RelayThread::events(const std::string& endpoint,
                                               std::function<void(const std::string&)> on_fatal) {
  return {
      .on_up =
          [this, endpoint](messages::Epoch epoch) {
            spdlog::info("the gateway is connected to the scheduler at {}", endpoint);
            post([epoch](Relay& relay, Time) { relay.link_up(epoch); });
          },
      .on_message =
          [this](messages::Message message) {
            post([message = std::move(message)](Relay& relay, Time now) mutable {
              relay.receive(std::move(message), now);
            });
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
