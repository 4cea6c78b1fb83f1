// The limit on waiting requests, which falls on the tenant with the most of them for its share.
#pragma once

#include <map>
#include <set>
#include <string>

#include "scheduler/router/routed_request.h"

namespace lorafleet::scheduler {

// A request counts once more for each 2,048 tokens of its prompt. Lines of jobs are not counted. Resumed
// requests are, but they are never turned away.
class QueueLimit {
 public:
  explicit QueueLimit(int limit) : limit_(limit) {}

  void enter(const RoutedRequest& tracked);
  void leave(const RoutedRequest& tracked);

  struct Verdict {
    bool admitted = true;
    std::optional<Serial> displaced;  // Another tenant's request, which is to be refused instead.
  };
  Verdict judge(const messages::Submit& submit) const;

 private:
  struct Tenant {
    int waiting = 0;
    double share = 1;
    std::set<std::pair<int, Serial>> refusable;  // With their priorities: the last is the last in line.
  };

  int limit_;
  int waiting_ = 0;
  std::map<std::string, Tenant> tenants_;  // Those with any waiting.
};

}  // namespace lorafleet::scheduler
