// All of a worker's state belongs to an epoch, and is cleared before it registers in the next.
#include "worker/actor.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <caf/typed_actor.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "messages/actor_system.h"
#include "worker/engine/batch.h"
#include "worker/metrics.h"
#include "worker/registration.h"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(lorafleet::worker::Placement)

namespace lorafleet::worker {
namespace {

using messages::Epoch;
using messages::Message;

using UpAtom = caf::atom_constant<caf::atom("up")>;
using DownAtom = caf::atom_constant<caf::atom("down")>;
using ClearedAtom = caf::atom_constant<caf::atom("cleared")>;

using NodeActor = caf::typed_actor<caf::reacts_to<UpAtom, Epoch>, caf::reacts_to<DownAtom>,
                                   caf::reacts_to<Message>,  // From the scheduler.
                                   caf::reacts_to<ClearedAtom, Epoch>, caf::reacts_to<Epoch, Placement>>;

// What the actor shares with other threads.
struct Context {
  messages::Register registration;
  StepRunner& ranks;
  Loader& loader;
  Merger& merger;
  StepServices services;
  std::function<void(Epoch, Message)> send;
  Registration standing;
  std::atomic<uint64_t> steps = 0;
};

class NodeImpl : public NodeActor::base {
 public:
  NodeImpl(caf::actor_config& config, Context* context)
      : NodeActor::base(config),
        context_(*context),
        residents_(context->ranks.count()),
        slot_images_(context->services.spec, context->services.images) {}

  behavior_type make_behavior() override {
    return {
        [this](UpAtom, Epoch epoch) { clear_for(epoch); },
        [this](DownAtom) { leave_epoch(); },
        [this](Message& message) { on_message(std::move(message)); },
        [this](ClearedAtom, Epoch epoch) {
          if (epoch != epoch_) return;
          context_.standing.enter(epoch, [&](bool drained) {
            context_.registration.drained = drained;
            context_.send(epoch, context_.registration);
          });
        },
        [this](Epoch epoch, Placement& placement) {
          if (epoch != epoch_) return;
          for (size_t rank = 0; rank < placement.slices.size(); ++rank)
            residents_[rank].emplace(placement.reply.resident, placement.slices[rank]);
          if (placement.reply.error.empty())
            host_parts_[placement.reply.resident] = std::move(placement.host);
          context_.send(epoch, std::move(placement.reply));
        },
    };
  }

  void on_exit() override { leave_epoch(); }

 private:
  NodeActor handle() { return caf::actor_cast<NodeActor>(this); }

  // The scheduler assumes an empty pool and unmerged weights, so the last epoch's steps and copies must end
  // first.
  void clear_for(Epoch epoch) {
    epoch_ = epoch;
    epoch_ended_ = {};
    context_.merger.unmerge([&loader = context_.loader, self = handle(), epoch] {
      loader.clear([self, epoch] { caf::anon_send(self, ClearedAtom::value, epoch); });
    });
  }

  void leave_epoch() {
    epoch_.reset();
    epoch_ended_.request_stop();
    for (Residents& own : residents_) own.clear();
    host_parts_.clear();
    slot_images_.clear();
    context_.services.images.clear();
    context_.services.constraints.clear();
    context_.standing.lose_link();
  }

  void run(Epoch epoch, messages::Step step) {
    log_openings(step);
    std::vector<kernels::Batch> batches;
    batches.reserve(residents_.size());
    slot_images_.open(step.openings);
    for (const Residents& own : residents_) slot_images_.add_to(batches.emplace_back(batch_of(step, own)));
    std::vector<PooledRun> pooled = plan_pooling(step, host_parts_, context_.services.base_classifier);
    StepRunner::OnResult on_result = context_.services.constraints.attach(
        step, batches.front(),
        [&context = context_, epoch](messages::StepResult result) {
          context.send(epoch, std::move(result));
          ++context.steps;
        },
        [&context = context_, epoch](messages::MaskReady ready) { context.send(epoch, ready); });
    context_.ranks.run(std::move(step), std::move(batches), std::move(pooled), std::move(on_result));
  }

  void on_message(Message message) {
    const Epoch epoch = *epoch_;
    if (auto* step = std::get_if<messages::Step>(&message)) {
      run(epoch, std::move(*step));
    } else if (auto* work = std::get_if<messages::TrainingWork>(&message)) {
      context_.ranks.train(std::move(*work), [&context = context_, epoch](messages::TrainingResult result) {
        context.send(epoch, std::move(result));
      });
    } else if (const auto* prepare = std::get_if<messages::PrepareConstraint>(&message)) {
      context_.services.constraints.prepare(*prepare,
                                            [&context = context_, epoch](messages::ConstraintPrepared reply) {
                                              context.send(epoch, std::move(reply));
                                            });
    } else if (const auto* drop = std::get_if<messages::DropConstraint>(&message)) {
      context_.services.constraints.drop(drop->id);
    } else if (auto* encode = std::get_if<messages::EncodeImages>(&message)) {
      context_.services.images.encode(std::move(*encode), host_parts_,
                                      [&context = context_, epoch](messages::ImagesEncoded reply) {
                                        context.send(epoch, std::move(reply));
                                      });
    } else if (const auto* ended = std::get_if<messages::DropImages>(&message)) {
      slot_images_.drop(ended->id);
      context_.services.images.drop(ended->id);
    } else if (auto* place = std::get_if<messages::PlaceAdapter>(&message)) {
      context_.loader.place(std::move(*place), epoch_ended_.get_token(),
                            [self = handle(), epoch](Placement placement) {
                              caf::anon_send(self, epoch, std::move(placement));
                            });
    } else if (auto* prefetch = std::get_if<messages::PrefetchAdapter>(&message)) {
      context_.loader.prefetch(std::move(prefetch->digest));
    } else if (auto* merge = std::get_if<messages::MergeAdapters>(&message)) {
      context_.merger.merge(std::move(*merge), epoch_ended_.get_token(),
                            [&context = context_, epoch](messages::AdaptersMerged reply) {
                              context.send(epoch, std::move(reply));
                            });
    } else if (const auto* evict = std::get_if<messages::EvictAdapter>(&message)) {
      for (Residents& own : residents_) own.erase(evict->resident);
      host_parts_.erase(evict->resident);
      context_.loader.evict(evict->resident);
    } else if (const auto* set = std::get_if<messages::SetDrained>(&message)) {
      spdlog::info(set->drained ? "drained" : "back at work");
      context_.standing.set_drained(set->drained);
    }
  }

  Context& context_;
  std::optional<Epoch> epoch_;
  std::stop_source epoch_ended_;
  std::vector<Residents> residents_;  // By rank.
  ResidentParts host_parts_;
  SlotImages slot_images_;
};

}  // namespace

class WorkerActor::Parts {
 public:
  Parts(const Dial& dial, const messages::Register& registration, StepRunner& ranks, Loader& loader,
        Merger& merger, const StepServices& services, Shutdown& shutdown)
      : context_{registration,
                 ranks,
                 loader,
                 merger,
                 services,
                 [this, &shutdown](Epoch epoch, Message message) {
                   // A step whose collectives were aborted ends with wrong tokens.
                   if (shutdown.token().stop_requested()) return;
                   dialling_.wait(false);
                   uplink_->send(epoch, std::move(message));
                 }},
        actor_(system_.spawn<NodeImpl>(&context_)),
        uplink_(dial(events(shutdown.on_fatal()))),
        // The scheduler hears of it at once, however long a device takes to let go.
        abandon_(shutdown.token(), [this, &shutdown] {
          uplink_->abandon(shutdown.reason());
          context_.standing.end();
        }) {
    dialling_ = true;
    dialling_.notify_all();
  }

  // Each thread stops before those that it calls.
  ~Parts() {
    const caf::scoped_actor self(system_);
    self->send_exit(actor_, caf::exit_reason::user_shutdown);
    self->wait_for(actor_);
    context_.ranks.stop();
    context_.loader.stop();
  }

  Context& context() { return context_; }

 private:
  messages::ConnectionEvents events(const OnFatal& on_fatal) const {
    return {.on_up = [actor = actor_](Epoch epoch) { caf::anon_send(actor, UpAtom::value, epoch); },
            .on_message = [actor = actor_](Message message) { caf::anon_send(actor, std::move(message)); },
            .on_down =
                [actor = actor_](const std::string& reason) {
                  spdlog::warn("lost the scheduler ({}); dialling again", reason);
                  caf::anon_send(actor, DownAtom::value);
                },
            .on_refused = on_fatal};
  }

  Context context_;
  std::atomic<bool> dialling_ = false;  // The link may come up before its constructor has returned.
  messages::ActorSystemConfig config_{1};
  caf::actor_system system_{config_};
  NodeActor actor_;
  std::unique_ptr<Uplink> uplink_;
  Shutdown::Callback abandon_;
};

WorkerActor::WorkerActor(const Dial& dial, const messages::Register& registration, StepRunner& ranks,
                         Loader& loader, Merger& merger, const StepServices& services, Shutdown& shutdown)
    : parts_(std::make_unique<Parts>(dial, registration, ranks, loader, merger, services, shutdown)) {}

WorkerActor::~WorkerActor() = default;

void WorkerActor::drain(std::chrono::milliseconds timeout) {
  Context& context = parts_->context();
  const std::optional<Epoch> epoch = context.standing.leave();
  if (!epoch) return;
  context.send(*epoch, messages::Leave{});
  context.standing.await_idle(timeout);
}

bool WorkerActor::registered() const { return parts_->context().standing.registered(); }

bool WorkerActor::ready() const { return parts_->context().standing.ready(); }

uint64_t WorkerActor::steps() const { return parts_->context().steps; }

}  // namespace lorafleet::worker
