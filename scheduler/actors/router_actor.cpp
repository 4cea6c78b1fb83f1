// Gives Router its events and the time, and sends what it returns.
#include "scheduler/actors/router_actor.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

namespace lorafleet::scheduler {
namespace {

using messages::Epoch;
using messages::Message;

constexpr std::chrono::seconds kCollectEvery{30};

template <class Part>
bool is_for(const Message& message) {
  return std::visit([]<class Call>(const Call&) { return Answers<Part, Call>; }, message);
}

class RouterImpl : public RouterActor::base {
 public:
  RouterImpl(caf::actor_config& config, std::unique_ptr<Router> router, messages::Listener* listener,
             StoreActor store, IntakeActor intake, AdapterRefs::Pinned pinned)
      : RouterActor::base(config),
        router_(std::move(router)),
        listener_(*listener),
        store_(std::move(store)),
        intake_(std::move(intake)),
        pinned_(std::move(pinned)) {}

  behavior_type make_behavior() override {
    delayed_send(this, kCollectEvery, CollectAtom::value);
    return {
        [this](UpAtom, Epoch gateway) {
          router_->on_gateway_up(gateway);
          act();
        },
        [this](const messages::Peer& gateway, Message& message) {
          on_gateway_message(gateway, std::move(message));
          act();
        },
        [this](Epoch replica, ReplicaUp& up) {
          batchers_.emplace(replica, up.batcher);
          router_->on_replica_up(replica, std::move(up.capacity), std::move(up.status), Time::clock::now());
          act();
        },
        [this](Epoch replica, Report& report) {
          router_->on_report(replica, std::move(report), Time::clock::now());
          act();
        },
        [this](DownAtom, const messages::Peer& peer) {
          if (peer.kind == messages::PeerKind::kGateway) {
            router_->on_gateway_down(peer.epoch, Time::clock::now());
            abandon({.gateway = peer.epoch});
          } else {
            batchers_.erase(peer.epoch);
            router_->on_replica_down(peer.epoch, Time::clock::now());
          }
          act();
        },
        [this](DemandAtom, int desired_replicas, int64_t job_lines) {
          router_->on_demand(desired_replicas, job_lines);
        },
        [this](const Publish& order) { publish(order); },
        [this](TickAtom) {
          // If an earlier tick came first, another is already pending, so this one schedules no more.
          if (tick_due_ && *tick_due_ <= Time::clock::now()) tick_due_.reset();
          router_->on_tick(Time::clock::now());
          act();
        },
        [this](CollectAtom) {
          for (std::string& digest : router_->take_expired(Time::clock::now(), pinned_))
            send(store_, caf::delete_atom::value, std::move(digest));
          delayed_send(this, kCollectEvery, CollectAtom::value);
        },
        [this](caf::get_atom) { return router_->summary(); },
    };
  }

  // Batchers hold this actor too.
  void on_exit() override { batchers_.clear(); }

 private:
  void on_gateway_message(const messages::Peer& gateway, Message message) {
    if (auto* submit = std::get_if<messages::Submit>(&message)) {
      router_->on_submit(gateway.epoch, std::move(*submit), Time::clock::now());
    } else if (const auto* cancel = std::get_if<messages::Cancel>(&message)) {
      router_->on_cancel(gateway.epoch, cancel->id, Time::clock::now());
    } else if (const auto* query = std::get_if<messages::StatusQuery>(&message)) {
      router_->on_status_query(gateway.epoch, query->call, Time::clock::now());
    } else if (const auto* ask = std::get_if<messages::AskPermit>(&message)) {
      router_->on_ask_permit(gateway.epoch, *ask, Time::clock::now());
    } else if (const auto* returned = std::get_if<messages::ReturnPermit>(&message)) {
      router_->on_return_permit(*returned, Time::clock::now());
    } else if (const auto* lift = std::get_if<messages::LiftQuarantine>(&message)) {
      router_->on_lift_quarantine(gateway.epoch, *lift);
    } else if (const auto* merge = std::get_if<messages::SetMerge>(&message)) {
      router_->on_set_merge(gateway.epoch, *merge, Time::clock::now());
    } else if (const auto* drain = std::get_if<messages::DrainReplica>(&message)) {
      router_->on_drain(gateway.epoch, *drain, Time::clock::now());
    } else if (const auto* left = std::get_if<messages::AbandonTransfer>(&message)) {
      abandon({gateway.epoch, left->transfer});
      listener_.send(gateway.epoch, messages::CallReply{left->call, 200});
    } else if (is_for<Store>(message)) {
      call_store(gateway.epoch, gateway.epoch, std::move(message));
    } else if (is_for<Intake>(message)) {
      if (auto* add = std::get_if<messages::AddAdapter>(&message))
        add->private_gateway = add->private_gateway && gateway.on_loopback;
      call_intake(gateway.epoch, std::move(message));
    }
  }

  // Neither call has a deadline: a download may take long, and a change that the store commits must reach the
  // catalog. They fail only when the scheduler stops, which ends the gateway's link and so its calls.
  void call_intake(Epoch gateway, Message call) {
    request(intake_, caf::infinite, gateway, std::move(call))
        .then(
            [this, gateway](IntakeOutcome& outcome) {
              if (auto* prepared = std::get_if<Prepared>(&outcome))
                return call_store(gateway, std::move(*prepared));
              listener_.send(gateway, std::get<messages::CallReply>(std::move(outcome)));
            },
            [](const caf::error&) {});
  }

  template <class... Call>
  void call_store(Epoch gateway, Call... call) {
    request(store_, caf::infinite, std::move(call)...)
        .then(
            [this, gateway](StoreOutcome& outcome) {
              apply(std::exchange(outcome.change, {}));
              // Restored jobs may run only once the router knows their adapters.
              if (outcome.records) return call_store(gateway, std::move(outcome));
              listener_.send(gateway, std::move(outcome.reply));
            },
            [](const caf::error&) {});
  }

  void publish(const Publish& order) {
    const auto on_stored = [this, done = order.done](StoreOutcome& outcome) {
      apply(outcome.change);
      const std::vector<messages::CatalogEntry>& added = outcome.change.names.added;
      done(outcome.reply,
           added.empty() ? ""
                         : added.front().name + "@" + std::to_string(added.front().versions.back().number));
    };
    const auto on_prepared = [this, on_stored, done = order.done](IntakeOutcome& outcome) {
      if (const auto* refused = std::get_if<messages::CallReply>(&outcome)) return done(*refused, "");
      request(store_, caf::infinite, std::get<Prepared>(std::move(outcome)))
          .then(on_stored, [](const caf::error&) {});
    };
    request(intake_, caf::infinite, order.publication).then(on_prepared, [](const caf::error&) {});
  }

  void order_store(StoreOrder order) {
    const int saves = std::holds_alternative<SaveFact>(order) ? 1 : 0;
    unsaved_facts_ += saves;
    request(store_, caf::infinite, std::move(order))
        .then(
            [this, saves](StoreOutcome& outcome) {
              unsaved_facts_ -= saves;
              apply(outcome.change);
            },
            [](const caf::error&) {});
  }

  void apply(const StoreChange& change) {
    if (!change.content.empty() || change.names != messages::CatalogChange{})
      router_->on_store_change(change, Time::clock::now());
    act();
  }

  void abandon(const Abandon& ended) {
    send(store_, ended);
    send(intake_, ended);
  }

  void act() {
    Router::Actions actions = router_->take_actions();
    for (auto& [replica, order] : actions.to_batchers) send(batchers_.at(replica), std::move(order));
    for (StoreOrder& order : actions.to_store) order_store(std::move(order));
    std::ranges::move(std::exchange(held_replies_, {}), std::back_inserter(actions.to_gateways));
    for (auto& [gateway, message] : actions.to_gateways) {
      if (unsaved_facts_ > 0 && std::holds_alternative<messages::CallReply>(message)) {
        held_replies_.emplace_back(gateway, std::move(message));
      } else {
        listener_.send(gateway, std::move(message));
      }
    }
    if (actions.next_tick && (!tick_due_ || *actions.next_tick < *tick_due_)) {
      tick_due_ = actions.next_tick;
      const auto wait = std::chrono::ceil<std::chrono::milliseconds>(*tick_due_ - Time::clock::now());
      delayed_send(this, std::max(wait, std::chrono::milliseconds(1)), TickAtom::value);
    }
  }

  std::unique_ptr<Router> router_;
  messages::Listener& listener_;
  StoreActor store_;
  IntakeActor intake_;
  AdapterRefs::Pinned pinned_;
  std::map<Epoch, OrderTaker> batchers_;
  std::optional<Time> tick_due_;
  int unsaved_facts_ = 0;
  std::vector<std::pair<Epoch, Message>> held_replies_;
};

}  // namespace

RouterActor spawn_router(caf::actor_system& system, std::unique_ptr<Router> router,
                         messages::Listener& listener, StoreActor store, IntakeActor intake,
                         AdapterRefs::Pinned pinned) {
  return system.spawn<RouterImpl>(std::move(router), &listener, std::move(store), std::move(intake),
                                  std::move(pinned));
}

}  // namespace lorafleet::scheduler
