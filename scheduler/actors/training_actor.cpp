// Gives TrainingService its events and the time, and sends what it returns.
#include "scheduler/actors/training_actor.h"

#include <ctime>

namespace lorafleet::scheduler {
namespace {

class TrainingImpl : public TrainingActor::base {
 public:
  TrainingImpl(caf::actor_config& config, TrainingService* service, messages::Listener* listener,
               RouterActor router)
      : TrainingActor::base(config), service_(*service), listener_(*listener), router_(std::move(router)) {}

  behavior_type make_behavior() override {
    send(this, TrainingEvent());
    return {[this](const TrainingEvent& event) {
              if (const auto* left = std::get_if<PeerLeft>(&event)) batchers_.erase(left->peer);
              if (std::holds_alternative<std::monostate>(event))
                delayed_send(this, std::chrono::seconds(1), TrainingEvent());
              take(event);
            },
            [this](const ReplicaJoined& joined, const OrderTaker& batcher) {
              batchers_.emplace(joined.replica, batcher);
              take(joined);
            }};
  }

  // Batchers hold this actor too.
  void on_exit() override { batchers_.clear(); }

 private:
  void take(const TrainingEvent& event) {
    TrainingService::Actions actions = service_.take(event, Time::clock::now(), std::time(nullptr));
    for (auto& [replica, order] : actions.to_batchers) send(batchers_.at(replica), Order(std::move(order)));
    for (auto& [gateway, reply] : actions.to_gateways) listener_.send(gateway, std::move(reply));
    for (const Publication& publication : actions.to_store) {
      const auto done = [self = caf::actor_cast<TrainingActor>(this), tenant = publication.tenant,
                         run = publication.run](const messages::CallReply& reply,
                                                const std::string& version) {
        caf::anon_send(self, TrainingEvent(Published{tenant, run, reply, version}));
      };
      send(router_, Publish{publication, done});
    }
  }

  TrainingService& service_;
  messages::Listener& listener_;
  RouterActor router_;
  std::map<messages::Epoch, OrderTaker> batchers_;
};

}  // namespace

TrainingActor spawn_training(caf::actor_system& system, TrainingService& service,
                             messages::Listener& listener, RouterActor router) {
  return system.spawn<TrainingImpl, caf::detached>(&service, &listener, std::move(router));
}

}  // namespace lorafleet::scheduler
