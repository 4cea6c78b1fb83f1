// Each stay on a replica gets a new ticket, so that reports of an earlier stay can be told apart.
#include "scheduler/router/placer.h"

#include <algorithm>

#include "base/logging.h"

namespace lorafleet::scheduler {
namespace {

// Workers come back one by one after a restart, and the first should not keep every resumed request.
constexpr std::chrono::seconds kResumedStayMovable{1};

}  // namespace

void Placer::place(RoutedRequest& tracked, Time now) {
  const Request& request = tracked.request;
  ReplicaSet::Search search = replicas_.search_for(tracked);
  if (search.open.empty())
    return requests_.set_stranded(tracked, replicas_.why_none_takes(request.submit), now);

  const Hints hints(request.submit);
  const auto choose = [&] {
    std::vector<Candidate> candidates;
    candidates.reserve(search.open.size());
    for (const RoutedReplica* replica : search.open)
      candidates.push_back(
          {&replica->holdings, replica->capacity.replica.max_slots, replica->merge.merged()});
    return search.open[choose_replica(candidates, hints)];
  };
  // Nearly every request fits wherever it goes, so the others are measured only if it does not.
  RoutedReplica* chosen = choose();
  if (const std::optional<std::string> misfit = chosen->misfit(request)) {
    std::erase_if(search.open,
                  [&](const RoutedReplica* replica) { return replica->misfit(request).has_value(); });
    if (search.open.empty()) {
      if (search.awaited) return requests_.set_stranded(tracked, std::nullopt, now);
      std::string reason = "the request fits no replica: " + *misfit;
      const bool fitted_before = request.ticket != Ticket{} || request.generated() > 0;
      return fitted_before ? requests_.set_stranded(tracked, std::move(reason), now)
                           : fail(tracked, 400, std::move(reason), now);
    }
    chosen = choose();
  }
  requests_.set_stranded(tracked, std::nullopt, now);
  if (!tracked.suspicion.suspect()) assign(tracked, *chosen, hints, now);
}

void Placer::place_all(Time now) {
  // Streams that were cut off get to the batchers first.
  for (const bool resumed : {true, false}) {
    for (auto next = requests_.unplaced().begin(); next != requests_.unplaced().end();) {
      RoutedRequest& tracked = *requests_.find(*next++);
      if (tracked.request.submit.resumed == resumed) place(tracked, now);
    }
  }
}

void Placer::assign(RoutedRequest& tracked, RoutedReplica& replica, const Hints& hints, Time now) {
  Request& request = tracked.request;
  log_request(spdlog::level::debug, request.submit.trace, "the request is {} replica {}",
              request.ticket == Ticket{} ? "placed on" : "moved to", replica.id());
  request.ticket = Ticket{++tickets_};
  request.implicated = tracked.suspicion.implicated();
  requests_.set_replica(tracked, replica.epoch);
  tracked.movable_until = request.submit.resumed ? now + kResumedStayMovable : now;
  replica.requests.emplace(request.ticket, &tracked);
  replica.holdings.on_placed(hints);
  outbox_.to_batcher(replica.epoch, replica.form_of(request));
}

void Placer::detach(RoutedRequest& tracked) {
  if (!tracked.replica) return;
  RoutedReplica& replica = *replicas_.find(*tracked.replica);
  replica.requests.erase(tracked.request.ticket);
  replica.holdings.on_left(tracked.request.submit);
  requests_.set_replica(tracked, std::nullopt);
}

void Placer::withdraw(RoutedRequest& tracked) {
  if (tracked.replica) outbox_.to_batcher(*tracked.replica, Withdraw{tracked.request.ticket});
  detach(tracked);
}

void Placer::evacuate(RoutedReplica& replica, Time now) {
  std::vector<RoutedRequest*> leaving;
  leaving.reserve(replica.requests.size());
  for (const auto& [ticket, tracked] : replica.requests) leaving.push_back(tracked);
  // Waiting requests are withdrawn first, or the batcher would admit each into the room that the last one
  // freed.
  for (const Stage stage : {Stage::kWaiting, Stage::kRunning}) {
    for (RoutedRequest* tracked : leaving) {
      if (tracked->stage == stage) withdraw(*tracked);
    }
  }
  for (RoutedRequest* tracked : leaving) place(*tracked, now);
}

void Placer::share_load_with(RoutedReplica& newcomer, Time now) {
  if (!newcomer.merge.settled() || newcomer.epoch == replicas_.isolation_replica) return;
  int64_t requests = 0;
  int64_t slots = 0;
  for (const auto& [epoch, replica] : replicas_.all()) {
    requests += std::ssize(replica.requests);
    if (replica.duty == Duty::kServing) slots += replica.capacity.replica.max_slots;
  }
  const auto excess_of = [&](const RoutedReplica& replica) {
    return std::ssize(replica.requests) - (requests * replica.capacity.replica.max_slots + slots - 1) / slots;
  };
  for (auto& [epoch, replica] : replicas_.all()) {
    const int64_t most = std::min(excess_of(replica), -excess_of(newcomer));
    std::vector<RoutedRequest*> moving;
    for (auto one = replica.requests.rbegin(); one != replica.requests.rend() && std::ssize(moving) < most;
         ++one) {
      RoutedRequest& tracked = *one->second;
      if ((tracked.stage == Stage::kWaiting || now < tracked.movable_until) && !tracked.runs_isolated() &&
          newcomer.takes(tracked.request.submit) && !newcomer.misfit(tracked.request)) {
        moving.push_back(&tracked);
      }
    }
    for (auto one = moving.rbegin(); one != moving.rend(); ++one) {
      withdraw(**one);
      assign(**one, newcomer, Hints((*one)->request.submit), now);
    }
  }
}

void Placer::cancel(RoutedRequest& tracked, Time now) {
  log_request(spdlog::level::debug, tracked.request.submit.trace, "the request is cancelled");
  withdraw(tracked);
  finish(tracked, now);
}

void Placer::fail(RoutedRequest& tracked, int status, std::string message, Time now) {
  const messages::Submit& submit = tracked.request.submit;
  // Without the message, which may quote the request's schema.
  log_request(spdlog::level::debug, submit.trace, "the request failed with {}", status);
  outbox_.to_gateway(tracked.gateway, messages::Failure{submit.id, status, std::move(message)});
  finish(tracked, now);
}

void Placer::finish(RoutedRequest& tracked, Time now) {
  detach(tracked);
  requests_.erase(tracked, now);
}

}  // namespace lorafleet::scheduler
