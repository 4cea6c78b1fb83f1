// The gateway's side of the link: submits requests, hands tokens to their generations, and resumes them all
// when an epoch ends. A plain class with no thread, socket or clock.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <unordered_map>

#include "gateway/link/backlog.h"
#include "gateway/link/choice_window.h"
#include "gateway/models/catalog_mirror.h"
#include "gateway/reply/generation.h"
#include "gateway/tenants/accounts.h"
#include "gateway/tenants/permits.h"
#include "messages/frame.h"

namespace lorafleet::gateway {

struct RelaySetup {
  std::string base_name;
  std::chrono::milliseconds patience{};  // How long a request waits for a scheduler and a replica.
  int max_parked = 10000;                // Choices that may wait for a scheduler.
  uint64_t canary_seed = 0;
  std::function<void(messages::Epoch, messages::Message)> send;
  ChoiceWindow::Size least_window = ChoiceWindow::kLeast;
};

class Relay {
 public:
  using Done = std::function<void()>;
  using AdapterCall =
      std::variant<messages::AddAdapter, messages::RemoveAdapter, messages::SetMerge, messages::ChangeAdapter,
                   messages::BeginUpload, messages::BeginRestore, messages::UploadChunk, messages::ReadBackup,
                   messages::AbandonTransfer, messages::ReadFile, messages::DrainReplica,
                   messages::ServiceCall, messages::LiftQuarantine, messages::ReadChanges>;
  using OnAdapterReply = std::function<void(const messages::CallReply&)>;

  Relay(RelaySetup setup, Metrics& metrics);
  Relay(const Relay&) = delete;  // Its permits point at it.
  Relay& operator=(const Relay&) = delete;

  // From the link.
  void link_up(messages::Epoch epoch);
  void link_down(Time now);
  void receive(messages::Message message, Time now);
  // Gives each tenant one turn at the tokens that have arrived. Call it for as long as there is a backlog.
  void work_off_backlog(Time now);
  bool has_backlog() const { return !backlog_.empty(); }

  // From clients. Every callback is called exactly once.
  // For a request that cannot be read until there is a catalog. It counts as one waiting choice.
  void await_link(Done done, std::function<void(const ApiError&)> give_up,
                  std::shared_ptr<const http::Exchange> client, Time arrival,
                  std::optional<Time> deadline = {});
  void start(const std::shared_ptr<Generation>& generation, Time now);
  void abandon(Generation& generation);
  void call(AdapterCall call, OnAdapterReply on_reply, Time now);
  // These two give up soon, and leave the last known state to be read.
  void refresh_status(Done done, Time now);
  void await_catalog(Done done, Time now);

  void set_quotas(std::shared_ptr<const messages::StorageQuotas> quotas);  // Null for none.
  void tick(Time now);                                                     // Ends what has waited too long.
  void end_requests();  // With a 503, and all later ones too. Calls still work.
  void shut_down();     // Ends everything.

  ResolvedAdapters resolve(const ModelChoice& choice);  // Draws between active and canary versions.

  bool linked() const { return linked_; }
  Accounts& accounts() { return accounts_; }
  const Bars& bars() const { return permits_.bars(); }
  const CatalogMirror& catalog() const { return catalog_; }
  const std::optional<messages::ClusterStatus>& status() const { return status_; }  // nullopt without a link.
  int ready_replicas() const;
  int parked_choices() const;

 private:
  struct Running {
    std::shared_ptr<Generation> generation;
    int choice = 0;
    uint64_t order = 0;  // Of submission.
  };
  // Something that waits for the link.
  struct Parked {
    Time deadline;
    std::function<void(Time now)> run;
    std::function<void(const ApiError&)> give_up;
    std::shared_ptr<Generation> generation;  // If it is one.
    int choices = 0;
    std::shared_ptr<const http::Exchange> client;  // If set, the wait ends when that closes.
    std::optional<Time> request_deadline;
  };
  struct StatusCall {
    Time deadline;
    Done done;
  };

  void park(Parked parked);
  void on_catalog(const messages::CatalogChange& change, Time now);
  void on_status(const messages::ClusterStatus& status, Time now);
  void queue(messages::RequestId id, Backlog::Update update);
  void on_progress(const messages::Progress& progress, Time now);
  void on_failure(const messages::Failure& failure);
  void on_adapter_reply(const messages::CallReply& reply);

  void admit(const std::shared_ptr<Generation>& generation, Time now);
  void on_verdict(const Permits::Verdict& verdict, Time now);
  void open_choice(const std::shared_ptr<Generation>& generation, Time now);
  void fill_windows(Time now);
  void resubmit_all(Time now);
  static messages::Submit submit_of(const Running& running, Time now);
  void fail(Generation& generation, const ApiError& error);
  void on_changed(const Generation& generation);
  void fail_late(Time now);
  void fail_running(const ApiError& error, Time arrived_by);
  void give_up_parked(const ApiError& error, Time due_by);
  void end_calls(const std::string& reason);
  void send(messages::Message message);
  ApiError unavailable() const;

  RelaySetup setup_;
  Metrics& metrics_;
  CatalogMirror catalog_;
  Accounts accounts_;
  Permits permits_{[this](messages::Message message) { send(std::move(message)); }};
  ChoiceWindow window_{setup_.least_window};
  std::shared_ptr<const messages::StorageQuotas> quotas_;
  std::optional<messages::ClusterStatus> status_;
  messages::Epoch epoch_{};
  bool linked_ = false;  // This epoch's catalog has arrived.
  bool takes_requests_ = true;
  bool shut_down_ = false;
  std::mt19937_64 random_;
  std::optional<Time> unavailable_since_ = Time::min();

  std::unordered_map<const Generation*, std::shared_ptr<Generation>> admitted_;
  std::unordered_map<messages::RequestId, Running> running_;
  Backlog backlog_;
  std::list<Parked> parked_;
  int parked_choices_ = 0;
  std::map<messages::CallId, OnAdapterReply> adapter_calls_;
  std::map<messages::CallId, StatusCall> status_calls_;
  uint64_t last_number_ = 0;  // For calls and the order of submission.
};

}  // namespace lorafleet::gateway
