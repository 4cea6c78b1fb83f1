// Lends a replica's spare time and pages to training, and takes them back for requests.
#pragma once

#include "scheduler/batcher/admitter.h"
#include "scheduler/training/orders.h"

namespace lorafleet::scheduler {

class TrainingGate {
 public:
  void take(TrainingOrder order);
  void on_result(messages::TrainingResult result, Time now);

  // Ends the leases if requests need their pages or the replica is not `open`. Returns whether it did.
  bool give_way(Admitter& admitter, bool open);
  // The work to send, if its time has come and its pages are there.
  std::optional<messages::TrainingWork> next_work(Admitter& admitter, Time now);

  bool busy() const { return sent_.has_value(); }
  std::optional<Time> next_try() const { return waiting_ ? next_try_ : std::nullopt; }
  std::optional<TrainingNews> take_news() { return std::exchange(news_, std::nullopt); }

 private:
  struct Lease {
    int first = 0;
    int pages = 0;
  };

  TrainingNews& news();
  bool take_leases(Pool& pool);
  void lose_leases(Pool& pool);

  std::optional<TrainingOrder> waiting_;
  std::map<uint64_t, Lease> leases_;
  uint64_t generation_ = 0;
  bool open_ = true;
  std::optional<Time> sent_;
  Time ended_;
  Time::duration took_ = {};
  Time last_interactive_;  // When the replica last had such a request.
  Time lease_again_;
  std::optional<Time> next_try_;
  std::optional<TrainingNews> news_;
};

}  // namespace lorafleet::scheduler
