// Every request that the scheduler has accepted and not yet ended, with its timers.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "scheduler/router/adapter_refs.h"
#include "scheduler/router/queue_limit.h"

namespace lorafleet::scheduler {

// A request keeps its adapters' content from being deleted.
class RequestTable {
 public:
  // How long a request waits while there are replicas, but none that could take it.
  static constexpr std::chrono::minutes kStrandedPatience{2};

  RequestTable(AdapterRefs& catalog, int max_waiting) : catalog_(catalog), waiting_room_(max_waiting) {}

  // It starts unplaced. Its adapters must be in the catalog.
  RoutedRequest& add(messages::Epoch gateway, Request request, Time now);
  // It must be unplaced.
  void erase(RoutedRequest& tracked, Time now);

  RoutedRequest* find(messages::RequestId id) const;
  RoutedRequest* find(Serial serial);
  std::map<Serial, RoutedRequest>& all() { return requests_; }
  const std::map<Serial, RoutedRequest>& all() const { return requests_; }
  const std::set<Serial>& unplaced() const { return unplaced_; }
  int background() const { return background_; }
  QueueLimit::Verdict judge(const messages::Submit& submit) const { return waiting_room_.judge(submit); }

  void set_replica(RoutedRequest& tracked, std::optional<messages::Epoch> replica);
  void set_stage(RoutedRequest& tracked, Stage stage);
  // With a reason, the request fails after kStrandedPatience. Without one, it waits as long as its gateway
  // does.
  void set_stranded(RoutedRequest& tracked, std::optional<std::string> reason, Time now);

  // The first deadline, or end of a stranded request's patience.
  std::optional<Time> next_timer() const;
  RoutedRequest* first_expired(Time now);

 private:
  AdapterRefs& catalog_;
  std::map<Serial, RoutedRequest> requests_;
  std::unordered_map<messages::RequestId, RoutedRequest*> by_id_;
  std::set<Serial> unplaced_;
  std::multiset<std::pair<Time, Serial>> timers_;
  QueueLimit waiting_room_;
  uint64_t serials_ = 0;
  int background_ = 0;
};

}  // namespace lorafleet::scheduler
