// Finds what crashes workers. Suspects run one at a time on one replica, the ward, which has nothing else.

#include <algorithm>

#include "config/logging.h"
#include "scheduler/router.h"

namespace lorafleet::scheduler {

// A crash implicates every request that the worker was at work on.
void Router::blame(Replica& lost, Time now) {
  if (on_trial_ != nullptr && on_trial_->replica == lost.epoch) {
    if (on_trial_->touched && on_trial_->suspicion.on_crash_alone()) convict(*on_trial_, now);
    return;
  }
  for (auto next = lost.requests.begin(); next != lost.requests.end();) {
    Tracked& tracked = *(next++)->second;
    if (!tracked.touched) continue;
    const messages::Submit& submit = tracked.request.submit;
    if (auto reason = quarantine_.objection_to(submit, now)) {
      fail(tracked, status_in_quarantine(submit), std::move(*reason), now);
      continue;
    }
    tracked.suspicion.on_crash();
    if (!tracked.suspicion.suspect()) continue;
    config::log_request(spdlog::level::debug, submit.trace,
                        "the request is suspected of crashing workers, and will run alone");
    suspects_.insert(tracked.serial);
  }
}

void Router::convict(Tracked& culprit, Time now) {
  const messages::Submit& submit = culprit.request.submit;
  const Time until = now + limits_.quarantine;
  // Before a constrained request is admitted, the worker is busy with its constraint.
  const bool compiling =
      submit.constraint.kind != messages::Constraint::Kind::kNone && culprit.stage == Stage::kWaiting;
  if (submit.adapters.empty() || compiling) {
    config::log_request(
        spdlog::level::warn, submit.trace,
        "the request crashed a worker while it ran alone: it is quarantined for tenant '{}' for {} ms",
        submit.tenant, limits_.quarantine.count());
    quarantine_.add_request(submit, until);
  } else {
    for (const messages::AdapterChoice& choice : submit.adapters) {
      config::log_request(spdlog::level::warn, submit.trace,
                          "the request crashed a worker while it ran alone: adapter {} is quarantined for "
                          "tenant '{}' for {} ms",
                          choice.digest, submit.tenant, limits_.quarantine.count());
      quarantine_.add_adapter(submit.tenant, choice.digest, until);
    }
  }
  const std::string tenant = submit.tenant;
  fail(culprit, status_in_quarantine(submit),
       quarantine_.objection_to(submit, now).value_or("this request crashed a worker while it ran alone"),
       now);

  // Others like it that are running soundly may finish.
  for (auto next = requests_.begin(); next != requests_.end();) {
    Tracked& tracked = (next++)->second;
    const messages::Submit& other = tracked.request.submit;
    const bool sound = tracked.request.generated() > 0 && !tracked.suspicion.implicated();
    if (auto reason = other.tenant != tenant || sound ? std::nullopt : quarantine_.objection_to(other, now)) {
      withdraw(tracked);
      fail(tracked, status_in_quarantine(other), std::move(*reason), now);
    }
  }
}

// Call it after whatever may end a trial, or make one possible.
void Router::follow_trials(Time now) {
  trials_adjourned_until_.reset();
  if (on_trial_ != nullptr) return;
  Tracked* next = nullptr;
  Replica* ward = nullptr;
  if (!suspects_.empty() && !spares_last_replica(now)) {
    for (auto serial = suspects_.begin(); serial != suspects_.end() && ward == nullptr; ++serial) {
      next = &requests_.at(*serial);
      ward = ward_for(*next);
    }
  }
  const std::optional<Epoch> before =
      std::exchange(ward_, ward != nullptr ? std::optional(ward->epoch) : std::nullopt);
  if (ward != nullptr) {
    evacuate(*ward, now);
    strand(*next, std::nullopt, now);
    assign(*next, *ward, Hints(next->request.submit), now);
    on_trial_ = next;
  }
  if (before && before != ward_) place_unplaced(now);
}

bool Router::spares_last_replica(Time now) {
  const Time until = last_loss_ + kLastReplicaPatience;
  const auto serves = [](const auto& entry) { return entry.second.duty == Duty::kServing; };
  if (missing_replicas_ == 0 || now >= until || std::ranges::count_if(replicas_, serves) > 1) return false;
  trials_adjourned_until_ = until;
  return true;
}

// The ward that there is, or else the replica with the fewest requests to move.
Router::Replica* Router::ward_for(const Tracked& suspect) {
  std::vector<Replica*> open = search_for(suspect).open;
  std::erase_if(open, [&](const Replica* replica) { return replica->misfit(suspect.request).has_value(); });
  const auto cost_of = [this](const Replica* replica) {
    return std::pair(replica->epoch != ward_, replica->requests.size());
  };
  return open.empty() ? nullptr : *std::ranges::min_element(open, {}, cost_of);
}

}  // namespace lorafleet::scheduler
