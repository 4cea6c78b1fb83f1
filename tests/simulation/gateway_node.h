// The gateway's real relay, with clients that read its server-sent events.
#pragma once

#include <memory>

#include "scheduler/request.h"
#include "tests/simulation/network.h"

namespace lorafleet::simulation {

// The least window of choices. It is small, so that wide requests meet
// it.
inline constexpr int kWindowChoices = 6;

struct Width {
  int prompts = 1;
  int n = 1;

  int choices() const { return prompts * n; }
};

// A request as its client sees it.
struct Stream {
  scheduler::Request request;  // Its first choice.
  Width width;
  Time arrival;
  std::optional<Time> first_token;
  Time last_token;
  Duration longest_pause{};  // Between tokens.
  std::vector<std::vector<model::Token>> choices = std::vector<std::vector<model::Token>>(width.choices());
  int ends = 0;
  int failure = 0;
  bool cancelled = false;

  bool live() const { return ends == 0 && !cancelled; }
  scheduler::Request request_of(int choice) const;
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
  int full_windows = 0;  // How often a choice has filled one.

 private:
  class Clients;
  std::unique_ptr<Clients> clients_;
};

}  // namespace lorafleet::simulation
