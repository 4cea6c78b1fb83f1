// The TCP connections from each node of a group to node 0.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "messages/group.h"

namespace lorafleet::worker {

// Addresses are numeric. These two give nothing while a name does not resolve, or no route leads to it.
std::optional<std::string> address_of(const std::string& host);
std::optional<std::string> address_towards(
    const std::string& endpoint);  // tcp://HOST:PORT. It sends nothing.

bool is_loopback_address(const std::string& address);

// Listens at a free port of one address. Throws InputError if this host does not have that.
class Doorway {
 public:
  explicit Doorway(const std::string& address);

  const messages::MeetingPlace& place() const { return place_; }
  // The sockets of nodes 1 and up. Whoever does not know the secret is turned away. Throws after `timeout`.
  std::vector<Descriptor> admit(int nodes, std::chrono::milliseconds timeout) const;

 private:
  Descriptor socket_;
  messages::MeetingPlace place_;
};

Descriptor enter(const messages::MeetingPlace& place, int node_rank, std::chrono::milliseconds timeout);

}  // namespace lorafleet::worker
