// Places training runs on replicas, and fills each replica's next work from its runs.
#pragma once

#include <map>
#include <memory>

#include "scheduler/training/orders.h"
#include "scheduler/training/run.h"

namespace lorafleet::scheduler {

using SharedRun = std::shared_ptr<TrainingRun>;

class TrainingReplicas {
 public:
  using Epoch = messages::Epoch;

  explicit TrainingReplicas(const model::ModelSpec& spec) : spec_(spec) {}

  void add(Epoch epoch, const messages::Register& replica);
  void remove(Epoch epoch);
  void on_news(Epoch epoch, const TrainingNews& news);

  // Why no replica could hold such a run even alone. Empty if one could, or if there is no replica.
  std::string misfit(const model::TrainingPlan& plan, int longest) const;
  // Call it after any event, with all unfinished runs.
  std::vector<std::pair<Epoch, TrainingOrder>> advance(std::span<const SharedRun> runs, TrainingBoard& board,
                                                       Time now);

 private:
  struct Held {
    SharedRun run;
    int pages = 0;
    bool is_working = false;  // In the order under way.
    uint64_t last_turn = 0;
  };

  struct Replica {
    messages::Register registration;
    model::PageLayout layout;
    bool open = true;
    bool busy = false;
    bool holds_leases = false;
    uint64_t generation = 0;
    int workspace = 0;
    std::map<uint64_t, Held> runs;  // By lease.
    std::vector<uint64_t> ordered;  // The leases of the work under way.
  };

  struct Tenant {
    double served = 0;  // Rows over its share.
    Time paused_until;
  };

  int64_t pages_of(const Replica& replica, const model::TrainingPlan& plan) const;
  // With the workspace, and with `more` beside its own runs.
  int64_t pages_wanted(const Replica& replica, const TrainingRun* more) const;
  void place(const SharedRun& run, Time now);
  void release_runs(Replica& replica, bool others_wait, Time now);
  std::optional<TrainingOrder> next_order(Replica& replica, Time now);
  void plan_run(Held& held, messages::RunWork& work, StepRoom& room, Time now);

  const model::ModelSpec& spec_;
  std::map<Epoch, Replica> replicas_;
  std::map<std::string, Tenant> tenants_;
  std::map<SharedRun, Time> misfit_since_;
  std::map<SharedRun, int> crashes_;  // Replicas lost at its work since it last finished an operation.
  double least_served_ = 0;
  uint64_t last_lease_ = kWorkspaceLease;
  uint64_t turns_ = 0;
};

}  // namespace lorafleet::scheduler
