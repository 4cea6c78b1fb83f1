// Collects what the router has to send, until its caller takes it.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "messages/frame.h"
#include "scheduler/orders.h"

namespace lorafleet::scheduler {

// Gateways and replicas are known by the epochs of their links.
using messages::Epoch;

// A gateway's call that waits for its reply.
struct PendingCall {
  Epoch gateway = {};
  messages::CallId call = {};
};

struct RouterActions {
  std::vector<std::pair<Epoch, messages::Message>> to_gateways;
  std::vector<std::pair<Epoch, Order>> to_batchers;
  std::vector<StoreOrder> to_store;  // No CallReply is to be sent while a fact is unsaved.
  std::optional<Time> next_tick;     // Call on_tick no later.
};

class RouterOutbox {
 public:
  void add_gateway(Epoch gateway) { gateways_.insert(gateway); }
  void remove_gateway(Epoch gateway) { gateways_.erase(gateway); }

  void to_gateway(Epoch gateway, messages::Message message) {
    actions_.to_gateways.emplace_back(gateway, std::move(message));
  }
  void to_all_gateways(const messages::Message& message) {
    for (const Epoch gateway : gateways_) to_gateway(gateway, message);
  }
  void reply(const PendingCall& call, int status, std::string message) {
    to_gateway(call.gateway, messages::CallReply{call.call, status, std::move(message)});
  }

  void to_batcher(Epoch replica, Order order) {
    actions_.to_batchers.emplace_back(replica, std::move(order));
  }
  void drop_orders_for(Epoch replica) {
    std::erase_if(actions_.to_batchers, [replica](const auto& order) { return order.first == replica; });
  }

  void to_store(StoreOrder order) { actions_.to_store.push_back(std::move(order)); }

  RouterActions take() { return std::exchange(actions_, {}); }

 private:
  std::set<Epoch> gateways_;
  RouterActions actions_;
};

}  // namespace lorafleet::scheduler
