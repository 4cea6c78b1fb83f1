// The router's events.
#include "scheduler/router/router.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/logging.h"
#include "messages/cache_key.h"
#include "scheduler/router/screening.h"

namespace lorafleet::scheduler {
using messages::Finish;

// ---- Requests

void Router::on_gateway_up(Epoch gateway) {
  outbox_.add_gateway(gateway);
  outbox_.to_gateway(gateway, catalog_.snapshot());
  outbox_.to_gateway(gateway, status());
}

void Router::on_gateway_down(Epoch gateway, Time now) {
  outbox_.remove_gateway(gateway);
  limiter_.on_gateway_down(gateway);
  for (auto next = requests_.all().begin(); next != requests_.all().end();) {
    RoutedRequest& tracked = (next++)->second;
    if (tracked.gateway == gateway) placer_.cancel(tracked, now);
  }
  isolation_.advance(now);
}

void Router::on_submit(Epoch gateway, messages::Submit submit, Time now) {
  // A gateway may resume a request in its new epoch before its old one has timed out here.
  if (RoutedRequest* earlier = requests_.find(submit.id)) {
    if (earlier->gateway > gateway) return;
    placer_.cancel(*earlier, now);
    isolation_.advance(now);
  }
  if (auto failure = objection_to(submit, now)) {
    log_request(spdlog::level::debug, submit.trace, "the request is refused with {}: {}", failure->status,
                failure->message);
    outbox_.to_gateway(gateway, std::move(*failure));
    return;
  }
  Request request{.submit = std::move(submit), .arrival = now};
  if (const Finish finish = request.finish(); finish != Finish::kNone) {
    const messages::Progress last{.id = request.submit.id, .position = request.length(), .finish = finish};
    outbox_.to_gateway(gateway, messages::Tokens{{last}});
    return;
  }
  if (!make_room_for(gateway, request.submit, now)) return;
  placer_.place(requests_.add(gateway, std::move(request), now), now);
}

std::optional<messages::Failure> Router::objection_to(const messages::Submit& submit, Time now) const {
  if (auto failure = screen(submit, catalog_, limits_.vocab, limits_.max_model_len)) return failure;
  if (auto reason = isolation_.quarantine().objection_to(submit, now))
    return messages::Failure{submit.id, kStatusInQuarantine, *reason};
  if (auto reason = submit.resumed ? std::nullopt : replicas_.why_none_takes(submit))
    return messages::Failure{submit.id, 503, *reason};
  return std::nullopt;
}

// Refuses the request and returns false, if its tenant is the one that must give way.
bool Router::make_room_for(Epoch gateway, const messages::Submit& submit, Time now) {
  const QueueLimit::Verdict verdict = requests_.judge(submit);
  if (verdict.admitted && !verdict.displaced) return true;
  std::string message = fmt::format(
      "the queue is full: {} requests may wait (--max-waiting-requests), and a long prompt counts as several",
      limits_.max_waiting_requests);
  if (verdict.displaced) {
    RoutedRequest& displaced = *requests_.find(*verdict.displaced);
    placer_.withdraw(displaced);
    placer_.fail(displaced, 429, std::move(message), now);
    isolation_.advance(now);
  } else {
    log_request(spdlog::level::debug, submit.trace, "the request is refused with 429: {}", message);
    outbox_.to_gateway(gateway, messages::Failure{submit.id, 429, std::move(message)});
  }
  return verdict.admitted;
}

void Router::on_cancel(Epoch gateway, messages::RequestId id, Time now) {
  RoutedRequest* tracked = requests_.find(id);
  if (tracked == nullptr || tracked->gateway != gateway) return;
  placer_.cancel(*tracked, now);
  isolation_.advance(now);
}

void Router::on_ask_permit(Epoch gateway, const messages::AskPermit& call, Time now) {
  messages::PermitReply reply = limiter_.ask(gateway, call, now);
  if (!call.resumed) outbox_.to_gateway(gateway, std::move(reply));
}

void Router::on_lift_quarantine(Epoch gateway, const messages::LiftQuarantine& call) {
  const size_t lifted = isolation_.quarantine().lift(call);
  spdlog::info("lifted {} quarantines", lifted);
  outbox_.reply({gateway, call.call}, 200, fmt::format("Success: {} lifted.", lifted));
}

void Router::on_tick(Time now) {
  while (RoutedRequest* tracked = requests_.first_expired(now)) {
    placer_.withdraw(*tracked);
    if (tracked->stranding && tracked->stranding->until <= now) {
      placer_.fail(*tracked, 503, tracked->stranding->reason, now);
    } else {
      placer_.fail(*tracked, 504, "the request did not end by its deadline", now);
    }
  }
  isolation_.on_tick(now);
  isolation_.advance(now);
}

// Whatever is reported of a request's earlier stay has an unknown ticket, and is dropped.
void Router::on_report(Epoch epoch, Report report, Time now) {
  if (replicas_.find(epoch) == nullptr) return;
  RoutedReplica& replica = *replicas_.find(epoch);
  replica.status = std::move(report.status);
  for (const ResidenceChange& change : report.residences) replica.holdings.apply(change);
  for (const auto [ticket, touched] : report.touches) {
    if (RoutedRequest* tracked = replica.find(ticket)) tracked->touched = touched;
  }
  for (const StageChange& change : report.stages) {
    if (RoutedRequest* tracked = replica.find(change.ticket)) requests_.set_stage(*tracked, change.stage);
  }
  take_progress(replica, std::move(report.progress), now);
  for (auto& [ticket, failure] : report.failures) {
    if (RoutedRequest* tracked = replica.find(ticket))
      placer_.fail(*tracked, failure.status, std::move(failure.message), now);
  }
  for (const std::string& key : report.unloadable) outbox_.to_store(VerifyContent{messages::digest_in(key)});
  if (report.merged) {
    merges_.on_merged(replica, report.merged->error, now);
    follow_merges(now);
    announce_status();
  }
  if (report.drained) on_drained(replica);
  if (report.leaving) {
    replica.leaving = true;
    drain(replica, now);
  }
  isolation_.advance(now);
}

void Router::take_progress(RoutedReplica& replica, std::vector<TicketProgress> progress, Time now) {
  std::map<Epoch, messages::Tokens> by_gateway;
  for (auto& [ticket, news] : progress) {
    RoutedRequest* tracked = replica.find(ticket);
    if (tracked == nullptr) continue;
    Request& request = tracked->request;
    if (!request.first_admission) {
      request.first_admission = {news.cached_tokens, news.queued_us};
      recent_adapters_.add(request.submit.adapters);
    }
    for (const model::ScoredToken& scored : news.tokens) request.confirm(scored.token);
    tracked->suspicion.on_tokens(std::ssize(news.tokens));
    const bool finished = news.finish != Finish::kNone;
    by_gateway[tracked->gateway].requests.push_back(std::move(news));
    if (!finished) continue;
    log_request(spdlog::level::debug, request.submit.trace, "the request ended on replica {} after {} tokens",
                replica.id(), request.generated());
    placer_.finish(*tracked, now);
  }
  for (auto& [gateway, tokens] : by_gateway) outbox_.to_gateway(gateway, std::move(tokens));
}

// ---- Replicas

void Router::on_replica_up(Epoch epoch, Capacity capacity, messages::ReplicaStatus status, Time now) {
  RoutedReplica& replica = replicas_.add(epoch, std::move(capacity), std::move(status));
  isolation_.on_replica_up();
  merges_.on_replica_up(replica);
  follow_merges(now);
  merges_.begin_merges();  // So that it is never shown as ready before it has merged.
  if (replica.duty == Duty::kServing) put_to_work(replica, now);
  announce_status();
}

void Router::put_to_work(RoutedReplica& replica, Time now) {
  replica.duty = Duty::kServing;
  place_again(now);
  placer_.share_load_with(replica, now);
  if (!replica.merge.settled() || replica.merge.merged() || replica.epoch == replicas_.isolation_replica)
    return;
  for (std::string& key : recent_adapters_.hottest()) {
    const std::string digest = messages::digest_in(key);
    if (catalog_.size_of(digest) && !isolation_.quarantine().holds_for_anyone(digest))
      outbox_.to_batcher(replica.epoch, messages::PrefetchAdapter{std::move(key)});
  }
}

void Router::on_replica_down(Epoch epoch, Time now) {
  if (replicas_.find(epoch) == nullptr) return;
  RoutedReplica& replica = *replicas_.find(epoch);
  merges_.on_replica_lost(replica, now);
  answer_drain_calls(replica, 200, fmt::format("Success: replica '{}' has left.", replica.id()));
  if (replica.duty == Duty::kServing) ++lost_replicas_;
  isolation_.on_replica_lost(replica, now);
  failovers_ += replica.requests.size();
  departed_draft_tokens_ += replica.status.draft_tokens;
  departed_accepted_tokens_ += replica.status.accepted_tokens;
  while (!replica.requests.empty()) placer_.detach(*replica.requests.begin()->second);
  replicas_.erase(epoch);
  outbox_.drop_orders_for(epoch);
  place_again(now);
  announce_status();
}

void Router::place_again(Time now) {
  isolation_.advance(now);
  placer_.place_all(now);
}

// Answers the call if there is not just one such replica.
RoutedReplica* Router::find_by_id(const std::string& id, const PendingCall& call, std::string_view verb) {
  const std::vector<RoutedReplica*> found = replicas_.with_id(id);
  if (found.size() == 1) return found.front();
  outbox_.reply(call, found.empty() ? 404 : 409,
                fmt::format("cannot {} replica '{}': {}", verb, id,
                            found.empty() ? "no replica has that id; /v1/cluster lists them"
                                          : "several replicas have that id"));
  return nullptr;
}

void Router::on_drain(Epoch gateway, const messages::DrainReplica& call, Time now) {
  const PendingCall caller{gateway, call.call};
  RoutedReplica* replica = find_by_id(call.replica, caller, call.undo ? "undrain" : "drain");
  if (replica == nullptr) return;
  if (!call.undo) {
    replica->drain_calls.push_back(caller);
    return drain(*replica, now);
  }
  if (replica->leaving)
    return outbox_.reply(caller, 409,
                         fmt::format("cannot undrain replica '{}': its worker is stopping", call.replica));
  if (replica->duty != Duty::kServing) {
    spdlog::info("replica {} is back at work", replica->id());
    answer_drain_calls(*replica, 409, "a later call has put the replica back to work");
    outbox_.to_batcher(replica->epoch, Drain{.undo = true});
    put_to_work(*replica, now);
    announce_status();
  }
  outbox_.reply(caller, 200, fmt::format("Success: replica '{}' takes requests.", call.replica));
}

// Also for one that is drained already, as each Leave and each call wants an answer.
void Router::drain(RoutedReplica& replica, Time now) {
  const bool was_serving = replica.duty == Duty::kServing;
  if (was_serving) {
    spdlog::info("replica {} is draining: {} requests move", replica.id(), replica.requests.size());
    replica.duty = Duty::kDraining;
    placer_.evacuate(replica, now);
    place_again(now);
    announce_status();
  }
  outbox_.to_batcher(replica.epoch, Drain{});
}

void Router::on_drained(RoutedReplica& replica) {
  if (replica.duty == Duty::kServing) return;  // Undone since.
  if (std::exchange(replica.duty, Duty::kDrained) != Duty::kDrained) announce_status();
  answer_drain_calls(replica, 200, fmt::format("Success: replica '{}' is drained.", replica.id()));
}

void Router::answer_drain_calls(RoutedReplica& replica, int status, const std::string& message) {
  for (const PendingCall& caller : std::exchange(replica.drain_calls, {}))
    outbox_.reply(caller, status, message);
}

void Router::on_set_merge(Epoch gateway, const messages::SetMerge& call, Time now) {
  const PendingCall caller{gateway, call.call};
  RoutedReplica* replica = find_by_id(call.replica, caller, "change");
  if (replica != nullptr && merges_.on_call(*replica, caller, call.stack)) follow_merges(now);
}

void Router::follow_merges(Time now) {
  if (merges_.follow_catalog()) place_again(now);
}

// ---- The catalog, the status and the actions

void Router::on_store_change(const StoreChange& change, Time now) {
  catalog_.apply(change, now);
  merges_.recall(change.facts);
  outbox_.to_all_gateways(change.names);
  follow_merges(now);
}

Router::Actions Router::take_actions() {
  if (merges_.begin_merges()) announce_status();
  for (const std::string& digest : catalog_.take_retired()) {
    for (const auto& [epoch, replica] : replicas_.all()) outbox_.to_batcher(epoch, Retire{digest});
  }
  Actions actions = outbox_.take();
  for (const std::optional<Time>& time :
       {requests_.next_timer(), isolation_.paused_until(), isolation_.quarantine().next_expiry()}) {
    if (time) actions.next_tick = std::min(*time, actions.next_tick.value_or(*time));
  }
  return actions;
}

void Router::on_demand(int desired_replicas, int64_t job_lines) {
  desired_replicas_ = desired_replicas;
  job_lines_ = job_lines;
}

void Router::on_status_query(Epoch gateway, messages::CallId call, Time now) {
  last_query_ = now;
  messages::ClusterStatus reply = status();
  reply.call = call;
  auto listed = reply.replicas.begin();
  for (const auto& [epoch, replica] : replicas_.all()) {
    std::set<std::string> digests;
    for (const std::string& key : replica.holdings.residents()) digests.insert(messages::digest_in(key));
    (listed++)->resident_digests.assign(digests.begin(), digests.end());
  }
  outbox_.to_gateway(gateway, std::move(reply));
}

messages::ClusterStatus Router::summary() const {
  messages::ClusterStatus status{.unplaced = static_cast<int>(requests_.unplaced().size()),
                                 .quarantined = isolation_.quarantine().list(last_query_),
                                 .failovers = failovers_,
                                 .lost_replicas = lost_replicas_,
                                 .background = requests_.background(),
                                 .job_lines = job_lines_,
                                 .desired_replicas = desired_replicas_,
                                 .draft_tokens = departed_draft_tokens_,
                                 .accepted_tokens = departed_accepted_tokens_};
  const std::optional<AdapterSize> mean = catalog_.mean_size();
  for (const auto& [epoch, replica] : replicas_.all()) {
    messages::ReplicaStatus& listed = status.replicas.emplace_back(replica.status);
    replica.merge.describe(listed);
    status.draft_tokens += listed.draft_tokens;
    status.accepted_tokens += listed.accepted_tokens;
    if (replica.duty != Duty::kServing) {
      listed.state = replica.duty == Duty::kDraining ? "draining" : "drained";
      continue;
    }
    const Capacity& capacity = replica.capacity;
    status.max_adapters += capacity.replica.pages / (mean ? capacity.pages_of(*mean) : 1);
  }
  return status;
}

messages::ClusterStatus Router::status() const {
  messages::ClusterStatus status = summary();
  std::set<std::string_view> running;
  std::set<std::string_view> waiting;
  for (const auto& [serial, tracked] : requests_.all()) {
    for (const messages::AdapterChoice& choice : tracked.request.submit.adapters) {
      (tracked.stage == Stage::kRunning ? running : waiting).insert(choice.digest);
    }
  }
  status.running_digests.assign(running.begin(), running.end());
  status.waiting_digests.assign(waiting.begin(), waiting.end());
  return status;
}

}  // namespace lorafleet::scheduler
