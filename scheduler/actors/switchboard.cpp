// One router, one batcher a replica, and the store's actors.
#include "scheduler/actors/switchboard.h"

#include <spdlog/spdlog.h>

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

#include "messages/frame.h"
#include "model/cache.h"
#include "scheduler/actors/batcher_actor.h"
#include "scheduler/actors/jobs_actor.h"
#include "scheduler/actors/scaler_actor.h"
#include "scheduler/cluster/groups.h"
#include "scheduler/jobs/service.h"

namespace lorafleet::scheduler {

using messages::Message;
using messages::Peer;
using messages::PeerKind;

class Switchboard::Actors {
 public:
  Actors(messages::Listener& listener, Store& store, JobService& jobs, TrainingService& training,
         std::unique_ptr<Router> router, model::ModelSpec spec, BatcherPolicy policy, ScalingPolicy scaling)
      : listener_(listener),
        room_(store.room()),
        first_epoch_(store.first_epoch()),
        spec_(std::move(spec)),
        policy_(policy),
        metrics_(&jobs.board(), &training.board()),
        store_(spawn_store(system_, store, jobs)),
        intake_(spawn_intake(system_, store.intake())),
        content_(spawn_content(system_, store.content(), listener)),
        jobs_(spawn_jobs(system_, jobs, listener)),
        usage_(spawn_usage(system_, store.usage(), listener)),
        router_(spawn_router(system_, std::move(router), listener, store_, intake_,
                             [&jobs](const std::string& digest) { return jobs.board().pins(digest); })),
        training_(spawn_training(system_, training, listener, router_)),
        scaler_(spawn_scaler(
            system_, scaling, router_,
            [&jobs, &runs = training.board()](messages::ClusterStatus& status) {
              status.job_lines = jobs.board().open_lines;
              status.training_runs = runs.working_runs + runs.waiting_runs;
            },
            desired_replicas_)) {}

  void save(SaveFact fact) { caf::anon_send(store_, StoreOrder(std::move(fact))); }

  void start() {
    listener_.start(
        first_epoch_,
        {.on_up = [this](const Peer& peer) { on_up(peer); },
         .on_message = [this](const Peer& peer, Message message) { on_message(peer, std::move(message)); },
         .on_down = [this](const Peer& peer, const std::string& reason) { on_down(peer, reason); }});
  }

  ~Actors() {
    listener_.stop();
    for (const auto& [epoch, replica] : replicas_) end(replica.batcher);
    end(scaler_);
    end(training_);
    end(router_);
    end(jobs_);
    end(usage_);
    end(content_);
    end(intake_);
    end(store_);
  }

  int desired_replicas() const { return desired_replicas_; }

  std::optional<messages::ClusterStatus> status() {
    std::optional<messages::ClusterStatus> answer;
    const caf::scoped_actor self(system_);
    self->request(router_, std::chrono::seconds(1), caf::get_atom::value)
        .receive([&](messages::ClusterStatus& status) { answer = std::move(status); },
                 [](const caf::error&) {});
    return answer;
  }

  const Metrics& metrics() const { return metrics_; }

 private:
  struct Replica {
    std::string name;
    BatcherActor batcher;
  };

  template <class Actor>
  static void end(const Actor& actor) {
    caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
  }

  static bool calls(messages::ServiceCall::Service service, const Message& message) {
    const auto* call = std::get_if<messages::ServiceCall>(&message);
    return call != nullptr && call->service == service;
  }

  void on_up(const Peer& peer) {
    if (peer.kind == PeerKind::kGateway) caf::anon_send(router_, UpAtom::value, peer.epoch);
  }

  void on_message(const Peer& peer, Message message) {
    if (std::holds_alternative<messages::FetchChunk>(message) ||
        std::holds_alternative<messages::ReadFile>(message)) {
      caf::anon_send(content_, peer.epoch, std::move(message));
    } else if (peer.kind == PeerKind::kGateway && calls(messages::ServiceCall::Service::kJobs, message)) {
      caf::anon_send(jobs_, peer.epoch, std::move(message));
    } else if (peer.kind == PeerKind::kGateway && calls(messages::ServiceCall::Service::kUsage, message)) {
      caf::anon_send(usage_, peer.epoch, std::move(message));
    } else if (peer.kind == PeerKind::kGateway && calls(messages::ServiceCall::Service::kTraining, message)) {
      caf::anon_send(training_, TrainingEvent(GatewayCall{
                                    peer.epoch, std::get<messages::ServiceCall>(std::move(message))}));
    } else if (const auto* quotas = std::get_if<messages::StorageQuotas>(&message)) {
      room_.set_quotas(*quotas);
    } else if (peer.kind == PeerKind::kMember) {
      const auto* join = std::get_if<messages::GroupMessage>(&message);
      if (join == nullptr) return;
      for (const auto& [to, answer] : groups_.on_message(peer.epoch, *join)) {
        if (!answer.refusal.empty()) spdlog::warn("refused a worker: {}", answer.refusal);
        listener_.send(to, wrap(answer));
      }
    } else if (peer.kind == PeerKind::kGateway) {
      caf::anon_send(router_, peer, std::move(message));
    } else if (const auto replica = replicas_.find(peer.epoch); replica != replicas_.end()) {
      caf::anon_send(replica->second.batcher, std::move(message));
    } else if (const auto* registration = std::get_if<messages::Register>(&message)) {
      add_replica(peer, *registration);
    }
  }

  void add_replica(const Peer& peer, const messages::Register& replica) {
    const messages::Epoch epoch = peer.epoch;
    const model::PageLayout pages =
        page_layout(spec_, replica.dtype, replica.tp, replica.page_tokens, replica.kv_type);
    const Capacity capacity{.replica = replica,
                            .tiles_per_page = pages.tiles_per_page,
                            .long_rope_above = spec_.rope.long_above,
                            .windows = cache_layout(rank_spec(spec_, {0, replica.tp})).windows,
                            .state_pages = pages.state_pages};
    replicas_.emplace(epoch, Replica{replica.name, spawn_batcher(system_, epoch, capacity, policy_, listener_,
                                                                 router_, training_, metrics_)});
    spdlog::info("replica {} joined: {}, {}, {} pages of {} tokens", replica.name, replica.device,
                 name_of(replica.dtype), replica.pages, replica.page_tokens);
  }

  void on_down(const Peer& peer, const std::string& reason) {
    if (peer.kind == PeerKind::kMember) return groups_.on_down(peer.epoch);
    const auto level = reason == messages::kShutDown ? spdlog::level::info : spdlog::level::warn;
    if (const auto replica = replicas_.extract(peer.epoch)) {
      spdlog::log(level, "replica {} left: {}", replica.mapped().name, reason);
      end(replica.mapped().batcher);
    } else if (peer.kind == PeerKind::kGateway) {
      spdlog::log(level, "a gateway left: {}", reason);
      caf::anon_send(jobs_, caf::delete_atom::value, peer.epoch);
    }
    caf::anon_send(training_, TrainingEvent(PeerLeft{peer.epoch}));
    caf::anon_send(router_, DownAtom::value, peer);
  }

  // The router and the batchers only do bookkeeping.
  static constexpr int kThreads = 2;

  messages::Listener& listener_;
  DiskRoom& room_;
  messages::Epoch first_epoch_;
  model::ModelSpec spec_;
  BatcherPolicy policy_;
  Metrics metrics_;
  std::atomic<int> desired_replicas_ = 0;
  messages::ActorSystemConfig config_{kThreads};
  caf::actor_system system_{config_};  // Its destructor waits for every actor.
  StoreActor store_;
  IntakeActor intake_;
  ContentActor content_;
  JobsActor jobs_;
  UsageActor usage_;
  RouterActor router_;
  TrainingActor training_;
  ScalerActor scaler_;
  std::map<messages::Epoch, Replica> replicas_;  // The listener's thread owns it.
  Groups groups_;                                // Likewise.
};

Switchboard::Switchboard(messages::Listener& listener, Store& store, JobService& jobs,
                         TrainingService& training, std::unique_ptr<Router> router, model::ModelSpec spec,
                         BatcherPolicy policy, ScalingPolicy scaling)
    : actors_(std::make_unique<Actors>(listener, store, jobs, training, std::move(router), std::move(spec),
                                       policy, scaling)) {}

Switchboard::~Switchboard() = default;

void Switchboard::start() { actors_->start(); }

void Switchboard::save(SaveFact fact) { actors_->save(std::move(fact)); }

std::optional<messages::ClusterStatus> Switchboard::status() { return actors_->status(); }

int Switchboard::desired_replicas() const { return actors_->desired_replicas(); }

const Metrics& Switchboard::metrics() const { return actors_->metrics(); }

}  // namespace lorafleet::scheduler
