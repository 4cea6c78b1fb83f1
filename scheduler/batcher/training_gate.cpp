// A request waits for one training step at most, since only one is ever under way.
#include "scheduler/batcher/training_gate.h"

#include <algorithm>

namespace lorafleet::scheduler {
namespace {

using namespace std::chrono_literals;

// Beside interactive requests, training rests this many times as long as its last step took.
constexpr int kRestFactor = 19;
// A client that sends one request after another leaves shorter gaps.
constexpr auto kQuietBeforeTraining = 200ms;
constexpr auto kLeaseAgainAfter = 1s;
// Running requests need room to grow, or they would take new leases back at once.
constexpr int kSpareShare = 16;

}  // namespace

void TrainingGate::take(TrainingOrder order) {
  if (order.generation == generation_) waiting_ = std::move(order);
}

void TrainingGate::on_result(messages::TrainingResult result, Time now) {
  if (!sent_) return;
  took_ = now - *std::exchange(sent_, std::nullopt) - std::chrono::microseconds(result.paused_us);
  ended_ = now;
  news().result = std::move(result);
}

TrainingNews& TrainingGate::news() {
  if (!news_) news_.emplace();
  news_->open = open_;
  return *news_;
}

bool TrainingGate::give_way(Admitter& admitter, bool open) {
  if (std::exchange(open_, open) != open) news();
  const bool must_end = open ? admitter.wants_leases_back() : waiting_ || !leases_.empty();
  if (!must_end || sent_) return false;
  lose_leases(admitter.pool());
  return true;
}

void TrainingGate::lose_leases(Pool& pool) {
  for (const auto& [id, lease] : std::exchange(leases_, {})) pool.end_lease(lease.first, lease.pages);
  waiting_.reset();
  ++generation_;
  news().lost = true;
}

bool TrainingGate::take_leases(Pool& pool) {
  for (const auto& [id, pages] : waiting_->leases) {
    if (leases_.contains(id)) continue;
    const std::optional<int> first = pool.lease(pages);
    if (!first) return false;
    leases_[id] = {*first, pages};
  }
  return true;
}

std::optional<messages::TrainingWork> TrainingGate::next_work(Admitter& admitter, Time now) {
  bool has_requests = false;
  bool has_waiting = false;
  bool has_interactive = false;
  for (const Lane* lane : admitter.lanes().in_order()) {
    const bool in_use = !lane->running.empty() || !lane->waiting.empty();
    has_requests |= in_use;
    has_waiting |= !lane->waiting.empty();
    has_interactive |= in_use && !lane->background;
  }
  if (has_interactive) last_interactive_ = now;
  next_try_.reset();
  if (!waiting_ || sent_) return std::nullopt;

  Pool& pool = admitter.pool();
  std::erase_if(leases_, [&](const auto& held) {
    const auto wanted = waiting_->leases.find(held.first);
    if (wanted != waiting_->leases.end() && wanted->second == held.second.pages) return false;
    pool.end_lease(held.second.first, held.second.pages);
    return true;
  });
  if (waiting_->leases.empty()) {
    waiting_.reset();
    return std::nullopt;
  }

  const Time rested = ended_ + kRestFactor * took_;
  const Time due = has_interactive ? rested
                                   : std::min(rested, std::max(last_interactive_ + kQuietBeforeTraining,
                                                               has_requests ? ended_ + took_ : ended_));
  if (now < std::max(due, lease_again_)) {
    next_try_ = std::max(due, lease_again_);
    return std::nullopt;
  }
  int lacking = -pool.leased_pages();
  for (const auto& [id, pages] : waiting_->leases) lacking += pages;
  const bool leaves_room =
      !has_waiting &&
      (!has_requests || pool.room() - lacking >= admitter.capacity().replica.pages / kSpareShare);
  if (lacking > 0 && !(leaves_room && take_leases(pool))) {
    // With no request in the way, the leases themselves have cut the pool up.
    if (!has_requests && !leases_.empty()) lose_leases(pool);
    next_try_ = lease_again_ = now + kLeaseAgainAfter;
    return std::nullopt;
  }
  messages::TrainingWork work = std::move(waiting_->work);
  waiting_.reset();
  work.first_page = leases_.at(kWorkspaceLease).first;
  for (messages::RunWork& run : work.runs) run.first_page = leases_.at(run.run).first;
  sent_ = now;
  return work;
}

}  // namespace lorafleet::scheduler
