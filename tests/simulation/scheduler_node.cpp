// Does what the switchboard and the actors do.
#include "tests/simulation/scheduler_node.h"

#include "tests/scheduler/fake_worker.h"

namespace lorafleet::simulation {

using namespace messages;
using namespace scheduler;

SchedulerNode::SchedulerNode(World& world, std::vector<std::string> digests, int max_waiting_requests)
    : process(world), digests_(std::move(digests)), max_waiting_requests_(max_waiting_requests) {}

void SchedulerNode::start() {
  router_.emplace(RouterLimits{
      .vocab = kFakeVocab, .max_model_len = 1024, .max_waiting_requests = max_waiting_requests_});
  StoreChange change;
  for (const std::string& digest : digests_) {
    change.content.push_back({digest, fake_request(0, 0, 0, {digest}).adapter_sizes.front()});
    change.names.added.push_back(
        {.name = digest, .versions = {{.number = 1, .digest = digest}}, .active = 1});
  }
  router_->on_store_change(change, now());
  const auto on_up = [this](const Peer& peer) {
    if (peer.kind == PeerKind::kGateway) to_router([this, peer] { router_->on_gateway_up(peer.epoch); });
  };
  const auto on_down = [this](const Peer& peer, const std::string&) {
    replicas_.erase(peer.epoch);
    to_router([this, peer] {
      peer.kind == PeerKind::kGateway ? router_->on_gateway_down(peer.epoch, now())
                                      : router_->on_replica_down(peer.epoch, now());
    });
  };
  hub.start(
      {.on_up = on_up,
       .on_message = [this](const Peer& peer, Message message) { on_message(peer, std::move(message)); },
       .on_down = on_down});
}

void SchedulerNode::kill() {
  process.end();
  hub.stop();
  router_.reset();
  replicas_.clear();
  tick_due_.reset();
}

void SchedulerNode::drain(const std::string& replica, bool undo) {
  if (alive()) to_router([=, this] { router_->on_drain({}, {.replica = replica, .undo = undo}, now()); });
}

void SchedulerNode::on_message(const Peer& peer, Message message) {
  if (auto* submit = std::get_if<Submit>(&message)) {
    to_router([this, peer, sent = std::move(*submit)]() mutable {
      router_->on_submit(peer.epoch, std::move(sent), now());
    });
  } else if (const auto* cancel = std::get_if<Cancel>(&message)) {
    to_router([this, peer, id = cancel->id] { router_->on_cancel(peer.epoch, id, now()); });
  } else if (const auto* registration = std::get_if<Register>(&message)) {
    add_replica(peer, *registration);
  } else {
    to_batcher(peer.epoch, [this, sent = std::move(message)](Batcher& batcher) mutable {
      batcher.receive(std::move(sent), now());
    });
  }
}

void SchedulerNode::add_replica(const Peer& peer, const Register& registration) {
  Capacity capacity = fake_capacity(0);
  capacity.replica = registration;
  Replica replica{Batcher(capacity, {.overdue = std::chrono::seconds(1)})};
  const ReplicaStatus status = replica.batcher.advance(now()).report.status;
  replicas_.emplace(peer.epoch, std::move(replica));
  to_router([=, this] { router_->on_replica_up(peer.epoch, capacity, status, now()); });
}

void SchedulerNode::to_router(Task event) {
  process.at(mailbox_.arrival(soon()), [this, event = std::move(event)] {
    event();
    act();
  });
}

void SchedulerNode::to_batcher(Epoch epoch, std::function<void(Batcher&)> event) {
  const auto addressee = replicas_.find(epoch);
  if (addressee == replicas_.end()) return;
  process.at(addressee->second.mailbox.arrival(soon()), [this, epoch, event = std::move(event)] {
    const auto replica = replicas_.find(epoch);
    if (replica == replicas_.end()) return;
    event(replica->second.batcher);
    Batcher::Actions actions = replica->second.batcher.advance(now());
    to_router([this, epoch, report = std::move(actions.report)]() mutable {
      router_->on_report(epoch, std::move(report), now());
    });
    for (Message& message : actions.to_worker) hub.send(epoch, std::move(message));
  });
}

void SchedulerNode::act() {
  Router::Actions actions = router_->take_actions();
  for (auto& [epoch, order] : actions.to_batchers)
    to_batcher(epoch, [this, sent = std::move(order)](Batcher& batcher) mutable {
      batcher.take(std::move(sent), now());
    });
  for (auto& [epoch, message] : actions.to_gateways) hub.send(epoch, std::move(message));
  if (!actions.next_tick || (tick_due_ && *tick_due_ <= *actions.next_tick)) return;
  tick_due_ = std::max(now(), *actions.next_tick);
  process.at(*tick_due_, [this] {
    if (tick_due_ <= now()) tick_due_.reset();
    to_router([this] { router_->on_tick(now()); });
  });
}

}  // namespace lorafleet::simulation
