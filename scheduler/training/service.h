// Training as the scheduler keeps it. It takes events and the time, and returns what to send; it blocks on
// the disk, but has no thread, socket or clock.
#pragma once

#include "scheduler/store/store.h"
#include "scheduler/training/replicas.h"

namespace lorafleet::scheduler {

struct GatewayCall {
  messages::Epoch gateway = {};
  messages::ServiceCall call;
};
struct ReplicaJoined {
  messages::Epoch replica = {};
  messages::Register registration;
};
struct ReplicaNews {
  messages::Epoch replica = {};
  TrainingNews news;
};
struct PeerLeft {
  messages::Epoch peer = {};  // A replica or a gateway.
};
struct Published {
  std::string tenant;
  std::string run;
  messages::CallReply reply;
  std::string version;  // NAME@VERSION.
};
// The first is the passing of time.
using TrainingEvent =
    std::variant<std::monostate, GatewayCall, ReplicaJoined, ReplicaNews, PeerLeft, Published>;

class TrainingService {
 public:
  struct Actions {
    std::vector<std::pair<messages::Epoch, messages::CallReply>> to_gateways;
    std::vector<std::pair<messages::Epoch, TrainingOrder>> to_batchers;
    std::vector<Publication> to_store;
  };

  // If the stored runs are damaged, every call gets a 503. Throws InputError if a later release wrote them.
  TrainingService(std::filesystem::path data_dir, BaseModel base, Store& store);

  const TrainingBoard& board() const { return board_; }
  // Time must pass at least once a second.
  Actions take(const TrainingEvent& event, Time now, int64_t now_s);

 private:
  struct Caller {
    messages::Epoch gateway = {};
    messages::CallId call = {};
    std::string tenant;
  };

  struct Waiter {
    Caller caller;
    messages::AwaitResult wanted;
    Time until;
  };

  struct Draft {
    messages::Epoch gateway = {};
    SharedRun run;
  };

  void open();
  void on_call(const GatewayCall& call);
  // Nothing if the answer comes later.
  std::optional<messages::RunAnswer> answer(const Caller& caller, const messages::CreateRun& call);
  std::optional<messages::RunAnswer> answer(const Caller& caller, const messages::AddExamples& call);
  std::optional<messages::RunAnswer> answer(const Caller& caller, const messages::AddOperation& call);
  std::optional<messages::RunAnswer> answer(const Caller& caller, const messages::AwaitResult& call);
  std::optional<messages::RunAnswer> answer(const Caller& caller, const messages::RunCommand& call);
  std::optional<messages::RunAnswer> answer(const Caller& caller, const messages::ListRuns& call);
  std::optional<messages::RunAnswer> answer(const Caller& caller, const messages::ListPoints& call);
  SharedRun start_run(messages::RunRecord record, const messages::CreateRun& call);
  void on_published(const Published& published);
  void on_left(messages::Epoch peer);
  void answer_waiters();
  void end_abandoned_runs();
  void reply(const Caller& caller, const messages::RunAnswer& answer);

  SharedRun find_running(const std::string& tenant, const std::string& id) const;  // Or null.
  StoredRun find(const std::string& tenant, const std::string& id);                // Throws NotFoundError.

  std::filesystem::path data_dir_;
  BaseModel base_;
  Store& store_;
  TrainingBoard board_;
  std::string damage_;
  std::optional<RunRecords> records_;  // These two exist from the first run on.
  std::optional<RunContext> context_;
  TrainingReplicas replicas_{base_.spec};
  std::vector<SharedRun> runs_;
  std::map<std::string, Draft> drafts_;
  std::vector<Waiter> waiters_;
  Actions actions_;
  Time now_;
  int64_t now_s_ = 0;
  int64_t started_s_ = 0;
};

}  // namespace lorafleet::scheduler
