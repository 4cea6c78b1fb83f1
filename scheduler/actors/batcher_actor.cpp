// Gives Batcher its events and the time. Steps go straight to the link, not through the router.
#include "scheduler/actors/batcher_actor.h"

#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <caf/typed_event_based_actor.hpp>

namespace lorafleet::scheduler {
namespace {

class BatcherImpl : public BatcherActor::base {
 public:
  BatcherImpl(caf::actor_config& config, messages::Epoch replica, std::unique_ptr<Batcher> batcher,
              messages::Listener* listener, RouterActor router, TrainingActor training,
              std::unique_ptr<ReplicaMeter> meter)
      : BatcherActor::base(config),
        replica_(replica),
        batcher_(std::move(batcher)),
        listener_(*listener),
        router_(std::move(router)),
        training_(std::move(training)),
        meter_(std::move(meter)) {}

  behavior_type make_behavior() override {
    return {
        [this](Order& order) {
          if (const auto* request = std::get_if<Request>(&order)) meter_->on_request(*request);
          if (const auto* withdraw = std::get_if<Withdraw>(&order)) meter_->on_withdraw(withdraw->ticket);
          batcher_->take(std::move(order), Time::clock::now());
          advance();
        },
        [this](messages::Message& message) {
          meter_->on_reply(message, Time::clock::now());
          batcher_->receive(std::move(message), Time::clock::now());
          advance();
        },
    };
  }

  // Others may hold the actor for a while, and its series should end with the replica.
  void on_exit() override { meter_.reset(); }

 private:
  void advance() {
    Batcher::Actions actions = batcher_->advance(Time::clock::now());
    meter_->on_actions(actions.to_worker, actions.report, Time::clock::now());
    for (messages::Message& message : actions.to_worker) listener_.send(replica_, std::move(message));
    send(router_, replica_, std::move(actions.report));
    if (actions.training) send(training_, TrainingEvent(ReplicaNews{replica_, std::move(*actions.training)}));
    const Time now = Time::clock::now();
    if (!actions.wake_at || (wake_at_ > now && wake_at_ <= actions.wake_at)) return;
    wake_at_ = actions.wake_at;
    delayed_send(this,
                 std::chrono::ceil<std::chrono::milliseconds>(std::max(*wake_at_, now) - now) +
                     std::chrono::milliseconds(1),
                 Order(Wake{}));
  }

  messages::Epoch replica_;
  std::unique_ptr<Batcher> batcher_;
  messages::Listener& listener_;
  RouterActor router_;
  TrainingActor training_;
  std::optional<Time> wake_at_;
  std::unique_ptr<ReplicaMeter> meter_;
};

}  // namespace

BatcherActor spawn_batcher(caf::actor_system& system, messages::Epoch replica, const Capacity& capacity,
                           BatcherPolicy policy, messages::Listener& listener, const RouterActor& router,
                           const TrainingActor& training, Metrics& metrics) {
  auto batcher = std::make_unique<Batcher>(capacity, policy);
  messages::ReplicaStatus status = batcher->advance({}).report.status;
  BatcherActor actor =
      system.spawn<BatcherImpl>(replica, std::move(batcher), &listener, router, training,
                                std::make_unique<ReplicaMeter>(metrics, capacity.replica.name));
  caf::anon_send(training, ReplicaJoined{replica, capacity.replica}, OrderTaker(actor));
  caf::anon_send(router, replica, ReplicaUp{capacity, std::move(status), actor});
  return actor;
}

}  // namespace lorafleet::scheduler
