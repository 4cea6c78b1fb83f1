// Keeps the table's indexes and counts in step with its requests.
#include "scheduler/router/request_table.h"

#include <utility>

namespace lorafleet::scheduler {
RoutedRequest& RequestTable::add(messages::Epoch gateway, Request request, Time now) {
  for (const messages::AdapterChoice& choice : request.submit.adapters) {
    request.adapter_sizes.push_back(*catalog_.size_of(choice.digest));
    catalog_.hold(choice.digest);
  }
  const Serial serial{++serials_};
  RoutedRequest& tracked =
      requests_[serial] = {.serial = serial, .request = std::move(request), .gateway = gateway};
  const messages::Submit& submit = tracked.request.submit;
  if (submit.deadline_ms > 0) {
    tracked.deadline = now + std::chrono::milliseconds(submit.deadline_ms);
    timers_.emplace(*tracked.deadline, serial);
  }
  by_id_.emplace(submit.id, &tracked);
  unplaced_.insert(serial);
  background_ += static_cast<int>(submit.background);
  waiting_room_.enter(tracked);
  return tracked;
}

void RequestTable::erase(RoutedRequest& tracked, Time now) {
  const Serial serial = tracked.serial;
  const messages::Submit& submit = tracked.request.submit;
  set_stranded(tracked, std::nullopt, now);
  if (tracked.deadline) timers_.erase({*tracked.deadline, serial});
  waiting_room_.leave(tracked);
  unplaced_.erase(serial);
  background_ -= static_cast<int>(submit.background);
  for (const messages::AdapterChoice& choice : submit.adapters) catalog_.release(choice.digest, now);
  by_id_.erase(submit.id);
  requests_.erase(serial);
}

RoutedRequest* RequestTable::find(messages::RequestId id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

RoutedRequest* RequestTable::find(Serial serial) {
  const auto found = requests_.find(serial);
  return found == requests_.end() ? nullptr : &found->second;
}

void RequestTable::set_replica(RoutedRequest& tracked, std::optional<messages::Epoch> replica) {
  tracked.replica = replica;
  if (replica) {
    unplaced_.erase(tracked.serial);
    return;
  }
  set_stage(tracked, Stage::kWaiting);
  tracked.touched = false;
  unplaced_.insert(tracked.serial);
}

void RequestTable::set_stage(RoutedRequest& tracked, Stage stage) {
  if (std::exchange(tracked.stage, stage) == stage) return;
  if (stage == Stage::kWaiting) return waiting_room_.enter(tracked);
  waiting_room_.leave(tracked);
  tracked.touched = true;
  tracked.request.submit.resumed = true;
}

void RequestTable::set_stranded(RoutedRequest& tracked, std::optional<std::string> reason, Time now) {
  if (reason && !tracked.stranding) {
    tracked.stranding = {now + kStrandedPatience, std::move(*reason)};
    timers_.emplace(tracked.stranding->until, tracked.serial);
  } else if (!reason && tracked.stranding) {
    timers_.erase(timers_.find({tracked.stranding->until, tracked.serial}));
    tracked.stranding.reset();
  }
}

std::optional<Time> RequestTable::next_timer() const {
  return timers_.empty() ? std::nullopt : std::optional(timers_.begin()->first);
}

RoutedRequest* RequestTable::first_expired(Time now) {
  return timers_.empty() || timers_.begin()->first > now ? nullptr : find(timers_.begin()->second);
}

}  // namespace lorafleet::scheduler
