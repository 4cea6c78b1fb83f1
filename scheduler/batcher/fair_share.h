// One replica's requests by tenant, and whose turn it is. Tenants get tokens in proportion to their shares.
#pragma once

#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "scheduler/batcher/step_builder.h"

namespace lorafleet::scheduler {

// Within a lane, who goes first and who is preempted last: by priority, then resumed requests, then by
// arrival.
using Place = std::tuple<int, bool, Time, Ticket>;

struct Waiter {
  Request request;
  Time since;
  PrefixKeys keys;
  bool interrupted = false;  // Its stream was cut off elsewhere, so it goes before other lanes too.
  bool prefetched = false;
};

// A tenant's interactive requests, or its lines of jobs.
struct Lane {
  using Waiting = std::map<Place, Waiter>;
  using Running = std::map<Place, Admission>;

  bool background = false;
  double share = 1;
  // Rows scheduled, divided by the share. Only its difference from another lane's has a meaning.
  double served = 0;
  Time last_active;
  Waiting waiting;
  Running running;
  int pages = 0;  // Those of `running`; one that several share counts for each.

  // As of the last review, and only if there are other lanes.
  int prompt_rows = 0;      // Admitted, and not yet scheduled.
  bool backlogged = false;  // It asks for more than the replica can give at once.
  bool throttled = false;   // It must leave time and room for a lane that may send a request at any moment.
  int owed_rows = 0;  // Rows owed to it for the time that it was throttled. It may use them in one step.

  bool empty() const { return waiting.empty() && running.empty(); }
};

class FairShare {
 public:
  explicit FairShare(int max_rows);

  // The lane lasts at least as long as it has a request.
  Lane& lane_for(const messages::Submit& submit, Time now);

  void review(Time now);
  // The lanes that had requests at the last review: interactive ones first, and the least served first.
  std::span<Lane* const> in_order() const { return order_; }
  void on_step();  // After its rows have been counted as served.

  // The lane whose last running request gives way when the pool is full. Some lane has one.
  Lane& greediest() const;
  // How far a lane may fall behind the others by asking for less, and so how long a burst goes first.
  double credit_of(const Lane& lane) const { return credit_rows_ / lane.share; }

 private:
  double& clock_of(const Lane& lane) { return lane.background ? background_clock_ : clock_; }
  void throttle();

  int credit_rows_;
  std::map<std::pair<bool, std::string>, Lane> fair_share_;  // By `background` and tenant.
  std::vector<Lane*> order_;
  // The lowest `served` among the lanes that want more rows.
  double clock_ = 0;
  double background_clock_ = 0;
};

}  // namespace lorafleet::scheduler
