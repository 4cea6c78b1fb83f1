// What the scheduler has sent for each tenant's requests, and the relay has yet to turn into text. Tenants
// take turns, so one whose replies are costly to write delays only its own.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "messages/requests.gen.h"

namespace lorafleet::gateway {

class Backlog {
 public:
  using Update = std::variant<messages::Progress, messages::Failure>;

  void add(const std::string& tenant, Update update) { tenants_[tenant].push_back(std::move(update)); }
  // The oldest few updates of each tenant.
  std::vector<Update> take_turn();
  bool empty() const { return tenants_.empty(); }

 private:
  std::map<std::string, std::deque<Update>> tenants_;
};

}  // namespace lorafleet::gateway
