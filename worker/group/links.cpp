// Node 0 begins each of the scheduler's epochs on the others with a Register, and ends it with one of epoch
// 0.
#include "worker/group/links.h"

#include "worker/group/replies.h"

namespace lorafleet::worker {
namespace {

using messages::ConnectionEvents;
using messages::Epoch;
using messages::Message;

constexpr Epoch kNoEpoch = {};

class LeaderLink final : public Uplink {
 public:
  LeaderLink(Group& group, const messages::ConnectionSetup& scheduler, ConnectionEvents events)
      : group_(group),
        events_(std::move(events)),
        connection_(scheduler, {.on_up = std::bind_front(&LeaderLink::on_up, this),
                                .on_message = std::bind_front(&LeaderLink::on_message, this),
                                .on_down = std::bind_front(&LeaderLink::on_down, this),
                                .on_refused = events_.on_refused}) {
    group_.set_receiver(std::bind_front(&LeaderLink::on_reply, this));
  }
  ~LeaderLink() override { group_.set_receiver({}); }

  void send(Epoch epoch, Message message) override { on_reply(0, epoch, std::move(message)); }
  void abandon(const std::string& reason) override { connection_.abandon(reason); }

 private:
  void on_up(Epoch epoch) {
    const std::scoped_lock lock(mutex_);
    epoch_ = epoch;
    replies_ = Replies(group_.nodes());
    group_.send(epoch, messages::Register{});
    events_.on_up(epoch);
  }

  void on_down(const std::string& reason) {
    const std::scoped_lock lock(mutex_);
    epoch_ = kNoEpoch;
    group_.send(kNoEpoch, messages::Register{});
    events_.on_down(reason);
  }

  void on_message(Message message) {
    const std::scoped_lock lock(mutex_);
    order(std::move(message));
  }

  // Every node gets every order in the same sequence, and so runs the same steps. Constraints stay here,
  // where the tokens are drawn.
  void order(Message message) {
    if (const auto* step = std::get_if<messages::Step>(&message)) {
      Message theirs = *step;
      for (messages::SlotOpening& opening : std::get<messages::Step>(theirs).openings)
        opening.constraint = {};
      group_.send(epoch_, theirs);
    } else if (!std::holds_alternative<messages::PrepareConstraint>(message) &&
               !std::holds_alternative<messages::DropConstraint>(message)) {
      group_.send(epoch_, message);
    }
    events_.on_message(std::move(message));
  }

  void on_reply(int node, Epoch epoch, Message message) {
    const std::scoped_lock lock(mutex_);
    if (epoch != epoch_) return;
    Replies::Actions actions = replies_.take(node, std::move(message));
    for (Message& undo : actions.to_nodes) order(std::move(undo));
    for (Message& reply : actions.to_scheduler) connection_.send(epoch, std::move(reply));
  }

  Group& group_;
  ConnectionEvents events_;
  std::mutex mutex_;
  Epoch epoch_ = kNoEpoch;
  Replies replies_{group_.nodes()};
  messages::Connection connection_;
};

class FollowerLink final : public Uplink {
 public:
  FollowerLink(Group& group, ConnectionEvents events) : group_(group) {
    group_.set_receiver([events = std::move(events)](int /*node*/, Epoch epoch, Message message) {
      if (!std::holds_alternative<messages::Register>(message)) return events.on_message(std::move(message));
      epoch == kNoEpoch ? events.on_down("node 0 says so") : events.on_up(epoch);
    });
  }
  ~FollowerLink() override { group_.set_receiver({}); }

  void send(Epoch epoch, Message message) override { group_.send(epoch, message); }
  // The group's goodbye tells node 0, which tells the scheduler.
  void abandon(const std::string& /*reason*/) override {}

 private:
  Group& group_;
};

}  // namespace

std::unique_ptr<Uplink> dial_through(Group& group, const messages::ConnectionSetup& scheduler,
                                     ConnectionEvents events) {
  if (group.leads()) return std::make_unique<LeaderLink>(group, scheduler, std::move(events));
  return std::make_unique<FollowerLink>(group, std::move(events));
}

}  // namespace lorafleet::worker
