// Gives Scaler the cluster's status and the time.
#include "scheduler/actors/scaler_actor.h"

#include <spdlog/spdlog.h>

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

namespace lorafleet::scheduler {
namespace {

class ScalerImpl : public ScalerActor::base {
 public:
  ScalerImpl(caf::actor_config& config, ScalingPolicy policy, RouterActor router,
             std::function<void(messages::ClusterStatus&)> add_backlog, std::atomic<int>* desired)
      : ScalerActor::base(config),
        scaler_(policy, Time::clock::now()),
        router_(std::move(router)),
        add_backlog_(std::move(add_backlog)),
        desired_(*desired) {}

  behavior_type make_behavior() override {
    send(this, caf::tick_atom::value);
    return {[this](caf::tick_atom) {
      // It fails only when the scheduler stops.
      request(router_, caf::infinite, caf::get_atom::value)
          .then([this](messages::ClusterStatus& status) { sample(status); }, [](const caf::error&) {});
    }};
  }

 private:
  void sample(messages::ClusterStatus& status) {
    add_backlog_(status);
    const int desired = scaler_.update(status, Time::clock::now());
    if (const int before = desired_.exchange(desired); before != desired)
      spdlog::info("desired replicas: {}, from {}", desired, before);
    send(router_, DemandAtom::value, desired, status.job_lines);
    delayed_send(this, Scaler::kPeriod, caf::tick_atom::value);
  }

  Scaler scaler_;
  RouterActor router_;
  std::function<void(messages::ClusterStatus&)> add_backlog_;
  std::atomic<int>& desired_;
};

}  // namespace

ScalerActor spawn_scaler(caf::actor_system& system, ScalingPolicy policy, RouterActor router,
                         std::function<void(messages::ClusterStatus&)> add_backlog,
                         std::atomic<int>& desired) {
  desired = policy.min_replicas;
  return system.spawn<ScalerImpl>(policy, std::move(router), std::move(add_backlog), &desired);
}

}  // namespace lorafleet::scheduler
