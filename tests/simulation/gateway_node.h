// The gateway's real relay, with clients that read its server-sent events.
#pragma once

#include <memory>

#include "scheduler/request.h"
#include "tests/simulation/network.h"

namespace lorafleet::simulation {

// A request as its client sees it.
struct Stream {
  scheduler::Request request;
  Time arrival;
  std::optional<Time> first_token;
  Time last_token;
  Duration longest_pause{};  // Between tokens.
  std::vector<model::Token> generated;
  int ends = 0;
  int failure = 0;
  bool cancelled = false;

  bool live() const { return ends == 0 && !cancelled; }
};

class GatewayNode {
 public:
  GatewayNode(World& world, Hub& hub);
  ~GatewayNode();

  // The stream must last as long as this does.
  void submit(Stream& stream);
  void cancel(Stream& stream);

  Process process;
  Dialer dialer;

 private:
  class Clients;
  std::unique_ptr<Clients> clients_;
};

}  // namespace lorafleet::simulation
