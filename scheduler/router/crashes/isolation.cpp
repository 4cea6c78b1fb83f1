// A suspect that crashes a worker twice while it runs alone is put in quarantine.
#include "scheduler/router/crashes/isolation.h"

#include <algorithm>

#include "base/logging.h"

namespace lorafleet::scheduler {
RoutedRequest* CrashIsolation::isolated_request() {
  for (const Serial serial : suspects_) {
    if (RoutedRequest* suspect = requests_.find(serial); suspect != nullptr && suspect->runs_isolated())
      return suspect;
  }
  return nullptr;
}

void CrashIsolation::on_replica_lost(RoutedReplica& lost, Time now) {
  if (lost.duty == Duty::kServing) {
    ++missing_replicas_;
    last_loss_ = now;
  }
  if (RoutedRequest* isolated = isolated_request(); isolated != nullptr && isolated->replica == lost.epoch) {
    if (isolated->touched && isolated->suspicion.on_crash_alone()) put_in_quarantine(*isolated, now);
    return;
  }
  for (auto next = lost.requests.begin(); next != lost.requests.end();) {
    RoutedRequest& tracked = *(next++)->second;
    if (!tracked.touched) continue;
    const messages::Submit& submit = tracked.request.submit;
    if (auto reason = quarantine_.objection_to(submit, now)) {
      placer_.fail(tracked, kStatusInQuarantine, std::move(*reason), now);
      continue;
    }
    tracked.suspicion.on_crash();
    if (!tracked.suspicion.suspect()) continue;
    log_request(spdlog::level::debug, submit.trace,
                "the request is suspected of crashing workers, and will run alone");
    suspects_.insert(tracked.serial);
  }
}

void CrashIsolation::put_in_quarantine(RoutedRequest& culprit, Time now) {
  const messages::Submit& submit = culprit.request.submit;
  const Time until = now + quarantine_time_;
  // Before a constrained request is admitted, the worker is busy with its constraint.
  const bool compiling =
      submit.constraint.kind != messages::Constraint::Kind::kNone && culprit.stage == Stage::kWaiting;
  log_request(spdlog::level::warn, submit.trace,
              "the request crashed a worker while it ran alone: it is quarantined for tenant '{}' for {} ms",
              submit.tenant, quarantine_time_.count());
  quarantine_.add(submit, !compiling, until);
  const std::string tenant = submit.tenant;
  placer_.fail(
      culprit, kStatusInQuarantine,
      quarantine_.objection_to(submit, now).value_or("this request crashed a worker while it ran alone"),
      now);

  // Others like it that are running soundly may finish.
  for (auto next = requests_.all().begin(); next != requests_.all().end();) {
    RoutedRequest& tracked = (next++)->second;
    const messages::Submit& other = tracked.request.submit;
    const bool sound = tracked.request.generated() > 0 && !tracked.suspicion.implicated();
    if (auto reason = other.tenant != tenant || sound ? std::nullopt : quarantine_.objection_to(other, now)) {
      placer_.withdraw(tracked);
      placer_.fail(tracked, kStatusInQuarantine, std::move(*reason), now);
    }
  }
}

void CrashIsolation::advance(Time now) {
  paused_until_.reset();
  if (isolated_request() != nullptr) return;
  std::erase_if(suspects_, [this](Serial serial) {
    const RoutedRequest* tracked = requests_.find(serial);
    return tracked == nullptr || !tracked->suspicion.suspect();
  });
  RoutedRequest* next = nullptr;
  RoutedReplica* replica = nullptr;
  if (!suspects_.empty() && !spares_last_replica(now)) {
    for (auto serial = suspects_.begin(); serial != suspects_.end() && replica == nullptr; ++serial) {
      next = requests_.find(*serial);
      replica = replica_for(*next);
    }
  }
  const std::optional<Epoch> before = std::exchange(
      replicas_.isolation_replica, replica != nullptr ? std::optional(replica->epoch) : std::nullopt);
  if (replica != nullptr) {
    placer_.evacuate(*replica, now);
    requests_.set_stranded(*next, std::nullopt, now);
    placer_.assign(*next, *replica, Hints(next->request.submit), now);
  }
  if (before && before != replicas_.isolation_replica) placer_.place_all(now);
}

bool CrashIsolation::spares_last_replica(Time now) {
  const Time until = last_loss_ + kLastReplicaPatience;
  const auto serves = [](const auto& entry) { return entry.second.duty == Duty::kServing; };
  if (missing_replicas_ == 0 || now >= until || std::ranges::count_if(replicas_.all(), serves) > 1)
    return false;
  paused_until_ = until;
  return true;
}

// The present isolation replica, or else the one with the fewest requests to move.
RoutedReplica* CrashIsolation::replica_for(const RoutedRequest& suspect) {
  std::vector<RoutedReplica*> open = replicas_.search_for(suspect).open;
  std::erase_if(open,
                [&](const RoutedReplica* replica) { return replica->misfit(suspect.request).has_value(); });
  const auto cost_of = [this](const RoutedReplica* replica) {
    return std::pair(replica->epoch != replicas_.isolation_replica, replica->requests.size());
  };
  return open.empty() ? nullptr : *std::ranges::min_element(open, {}, cost_of);
}

}  // namespace lorafleet::scheduler
