// The router's moves: onto a replica, off it, and over to one that has joined.

#include <algorithm>

#include "config/logging.h"
#include "scheduler/router.h"

namespace lorafleet::scheduler {
namespace {

// Workers come back one by one after a restart, and the first should not keep every resumed request.
constexpr std::chrono::seconds kResumedStayMovable{1};

}  // namespace

Tracked* Router::Replica::find(Ticket ticket) const {
  const auto found = requests.find(ticket);
  return found == requests.end() ? nullptr : found->second;
}

bool Router::Replica::takes(const messages::Submit& submit) const {
  return duty == Duty::kServing && merge.will_serve(submit.adapters) &&
         (!older || submit.constraint.kind == messages::Constraint::Kind::kNone);
}

Request Router::Replica::form_of(Request request) const {
  if (merge.merged()) {
    request.submit.adapters.clear();
    request.adapter_sizes.clear();
  }
  return request;
}

std::optional<std::string> Router::Replica::misfit(const Request& request) const {
  return merge.merged() ? capacity.misfit(form_of(request)) : capacity.misfit(request);
}

// Why none of the replicas that serve takes the request, if there are any and none does.
std::optional<std::string> Router::shut_out(const messages::Submit& submit) const {
  bool any = false;
  bool all_merged = true;
  for (const auto& [epoch, replica] : replicas_) {
    if (replica.takes(submit)) return std::nullopt;
    if (replica.duty != Duty::kServing) continue;
    any = true;
    all_merged = all_merged && !replica.merge.will_serve(submit.adapters);
  }
  if (!any) return std::nullopt;
  return all_merged
             ? "every replica is merged for other adapters; unmerge one, or start a worker without --merge"
             : "the workers are of an older version, which has no structured output; upgrade one";
}

Router::Search Router::search_for(const Tracked& tracked) {
  Search search;
  for (auto& [epoch, replica] : replicas_) {
    if (!replica.takes(tracked.request.submit)) continue;
    if (!replica.merge.settled() || (epoch == ward_ && !tracked.suspicion.suspect())) {
      search.awaited = true;
    } else {
      search.open.push_back(&replica);
    }
  }
  return search;
}

// The request is unplaced. It may stay so, or fail.
void Router::place(Tracked& tracked, Time now) {
  const Request& request = tracked.request;
  Search search = search_for(tracked);
  if (search.open.empty()) return strand(tracked, shut_out(request.submit), now);

  const Hints hints(request.submit);
  const auto choose = [&] {
    std::vector<Candidate> candidates;
    candidates.reserve(search.open.size());
    for (const Replica* replica : search.open)
      candidates.push_back(
          {&replica->holdings, replica->capacity.replica.max_slots, replica->merge.merged()});
    return search.open[choose_replica(candidates, hints)];
  };
  // Nearly every request fits wherever it goes, so the others are measured only if it does not.
  Replica* chosen = choose();
  if (const std::optional<std::string> misfit = chosen->misfit(request)) {
    std::erase_if(search.open, [&](const Replica* replica) { return replica->misfit(request).has_value(); });
    if (search.open.empty()) {
      if (search.awaited) return strand(tracked, std::nullopt, now);
      std::string reason = "the request fits no replica: " + *misfit;
      const bool fitted_before = request.ticket != Ticket{} || request.generated() > 0;
      return fitted_before ? strand(tracked, std::move(reason), now)
                           : fail(tracked, 400, std::move(reason), now);
    }
    chosen = choose();
  }
  strand(tracked, std::nullopt, now);
  if (!tracked.suspicion.suspect()) assign(tracked, *chosen, hints, now);
}

void Router::place_unplaced(Time now) {
  // Streams that were cut off get to the batchers first.
  for (const bool resumed : {true, false}) {
    for (auto next = unplaced_.begin(); next != unplaced_.end();) {
      Tracked& tracked = requests_.at(*next++);
      if (tracked.request.submit.resumed == resumed) place(tracked, now);
    }
  }
}

void Router::assign(Tracked& tracked, Replica& replica, const Hints& hints, Time now) {
  Request& request = tracked.request;
  config::log_request(spdlog::level::debug, request.submit.trace, "the request is {} replica {}",
                      request.ticket == Ticket{} ? "placed on" : "moved to", replica.id());
  request.ticket = Ticket{++tickets_};
  request.implicated = tracked.suspicion.implicated();
  tracked.replica = replica.epoch;
  tracked.movable_until = request.submit.resumed ? now + kResumedStayMovable : now;
  unplaced_.erase(tracked.serial);
  replica.requests.emplace(request.ticket, &tracked);
  replica.holdings.on_placed(hints);
  actions_.to_batchers.emplace_back(replica.epoch, replica.form_of(request));
}

// Leaves the request unplaced, without a word to its batcher.
void Router::detach(Tracked& tracked) {
  if (!tracked.replica) return;
  Replica& replica = replicas_.at(*std::exchange(tracked.replica, std::nullopt));
  replica.requests.erase(tracked.request.ticket);
  replica.holdings.on_left(tracked.request.submit);
  set_stage(tracked, Stage::kWaiting);
  tracked.touched = false;
  unplaced_.insert(tracked.serial);
  if (on_trial_ == &tracked) on_trial_ = nullptr;
}

void Router::withdraw(Tracked& tracked) {
  if (tracked.replica) actions_.to_batchers.emplace_back(*tracked.replica, Withdraw{tracked.request.ticket});
  detach(tracked);
}

// Without a reason, it waits for as long as its gateway does.
void Router::strand(Tracked& tracked, std::optional<std::string> reason, Time now) {
  if (reason && !tracked.stranding) {
    tracked.stranding = {now + kStrandedPatience, std::move(*reason)};
    timers_.emplace(tracked.stranding->until, tracked.serial);
  } else if (!reason && tracked.stranding) {
    timers_.erase(timers_.find({tracked.stranding->until, tracked.serial}));
    tracked.stranding.reset();
  }
}

// The replica must be closed to them already.
void Router::evacuate(Replica& replica, Time now) {
  std::vector<Tracked*> leaving;
  leaving.reserve(replica.requests.size());
  for (const auto& [ticket, tracked] : replica.requests) leaving.push_back(tracked);
  // Those that wait go first, or the batcher would admit each into the room that the one before had left.
  for (const Stage stage : {Stage::kWaiting, Stage::kRunning}) {
    for (Tracked* tracked : leaving) {
      if (tracked->stage == stage) withdraw(*tracked);
    }
  }
  for (Tracked* tracked : leaving) place(*tracked, now);
}

// Takes from each replica with more than its part the latest requests that lose nothing by moving.
void Router::share_load_with(Replica& newcomer, Time now) {
  if (!newcomer.merge.settled() || newcomer.epoch == ward_) return;
  int64_t requests = 0;
  int64_t slots = 0;
  for (const auto& [epoch, replica] : replicas_) {
    requests += std::ssize(replica.requests);
    if (replica.duty == Duty::kServing) slots += replica.capacity.replica.max_slots;
  }
  const auto excess_of = [&](const Replica& replica) {
    return std::ssize(replica.requests) - (requests * replica.capacity.replica.max_slots + slots - 1) / slots;
  };
  for (auto& [epoch, replica] : replicas_) {
    const int64_t most = std::min(excess_of(replica), -excess_of(newcomer));
    std::vector<Tracked*> moving;
    for (auto one = replica.requests.rbegin(); one != replica.requests.rend() && std::ssize(moving) < most;
         ++one) {
      Tracked& tracked = *one->second;
      if ((tracked.stage == Stage::kWaiting || now < tracked.movable_until) && &tracked != on_trial_ &&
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

}  // namespace lorafleet::scheduler
