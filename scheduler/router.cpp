// Placement, failover, and the way back of tokens to their gateways.
#include "scheduler/router.h"

#include <fmt/format.h>

#include <algorithm>

namespace lorafleet::scheduler {
namespace {

using messages::Finish;

// A request that was running on so many replicas in a row when they died is not given another.
constexpr int kMostCrashes = 3;

constexpr const char* kShutOut =
    "every replica is merged for other adapters; unmerge one, or start a worker without --merge";

// Gateways check all this for their clients. It is checked again because it indexes a device's memory.
bool well_formed(const messages::Submit& submit, int vocab) {
  const auto known = [vocab](model::Token token) { return token >= 0 && token < vocab; };
  const model::Sampling& sampling = submit.sampling;
  return submit.prompt_length > 0 && submit.prompt_length <= std::ssize(submit.tokens) &&
         submit.max_tokens >= 0 && submit.score_from >= 0 &&
         sampling.top_logprobs <= model::kMaxTopLogprobs &&
         std::ssize(sampling.logit_bias) <= model::kMaxLogitBiases &&
         std::ssize(sampling.stop_tokens) <= model::kMaxStopTokens &&
         std::ranges::all_of(submit.tokens, known) && std::ranges::all_of(sampling.stop_tokens, known) &&
         std::ranges::all_of(sampling.logit_bias, known, &model::TokenValue::token);
}

}  // namespace

void Router::on_gateway_up(Epoch gateway) {
  gateways_.insert(gateway);
  actions_.to_gateways.emplace_back(gateway, catalog_.snapshot());
  actions_.to_gateways.emplace_back(gateway, status());
}

void Router::on_gateway_down(Epoch gateway, Time now) {
  gateways_.erase(gateway);
  for (auto next = requests_.begin(); next != requests_.end();) {
    const auto tracked = next++;
    if (tracked->second.gateway == gateway) withdraw(tracked, now);
  }
}

void Router::on_submit(Epoch gateway, messages::Submit submit, Time now) {
  // A gateway may resume a request in its new epoch before its old one has timed out here.
  if (const auto earlier = tickets_.find(submit.id); earlier != tickets_.end()) {
    withdraw(requests_.find(earlier->second), now);
  }
  if (auto failure = objection_to(submit)) {
    actions_.to_gateways.emplace_back(gateway, std::move(*failure));
    return;
  }
  Request request{.ticket = Ticket{++issued_tickets_}, .submit = std::move(submit)};
  if (const Finish finish = request.finish(); finish != Finish::kNone) {
    const messages::Progress last{.id = request.submit.id, .position = request.length(), .finish = finish};
    actions_.to_gateways.emplace_back(gateway, messages::Tokens{{last}});
    return;
  }
  for (const messages::AdapterChoice& choice : request.submit.adapters) {
    request.adapter_sizes.push_back(*catalog_.size_of(choice.digest));
    catalog_.hold(choice.digest);
  }
  const Ticket ticket = request.ticket;
  tickets_.emplace(request.submit.id, ticket);
  place(requests_.emplace(ticket, Tracked{.request = std::move(request), .gateway = gateway}).first, now);
}

std::optional<messages::Failure> Router::objection_to(const messages::Submit& submit) const {
  const auto failure = [&](int status, std::string message) {
    return messages::Failure{submit.id, status, std::move(message)};
  };
  int vocab = limits_.vocab;
  for (const messages::AdapterChoice& choice : submit.adapters) {
    const std::optional<AdapterSize> size = catalog_.size_of(choice.digest);
    if (!size)
      return failure(404, fmt::format("the adapter with digest {} has been unloaded", choice.digest));
    if (size->runs_alone && (submit.adapters.size() > 1 || choice.strength != 1)) {
      return failure(
          400, fmt::format("the adapter with digest {} runs only alone and at strength 1", choice.digest));
    }
    vocab = size->vocab_or(limits_.vocab);
  }
  if (!well_formed(submit, vocab)) return failure(400, "the request's tokens or sampling are out of range");
  if (const int64_t tokens = int64_t{submit.prompt_length} + (submit.open_ended ? 1 : submit.max_tokens);
      tokens > limits_.max_model_len) {
    return failure(400, fmt::format("the request's {} tokens exceed the scheduler's --max-model-len of {}",
                                    tokens, limits_.max_model_len));
  }
  if (!submit.resumed && shut_out(submit.adapters)) return failure(503, kShutOut);
  if (!submit.resumed && std::ssize(requests_) - running_ >= limits_.max_waiting_requests) {
    return failure(429,
                   fmt::format("{} requests are already waiting, which is the limit (--max-waiting-requests)",
                               limits_.max_waiting_requests));
  }
  return std::nullopt;
}

void Router::on_cancel(Epoch gateway, messages::RequestId id, Time now) {
  const auto ticket = tickets_.find(id);
  if (ticket == tickets_.end()) return;
  const auto tracked = requests_.find(ticket->second);
  if (tracked->second.gateway == gateway) withdraw(tracked, now);
}

void Router::on_status_query(Epoch gateway, messages::CallId call) {
  messages::ClusterStatus answer = status();
  answer.call = call;
  auto listed = answer.replicas.begin();
  for (const auto& [epoch, replica] : replicas_) {
    const std::set<std::string>& residents = replica.holdings.residents();
    (listed++)->resident_digests.assign(residents.begin(), residents.end());
  }
  actions_.to_gateways.emplace_back(gateway, std::move(answer));
}

bool Router::shut_out(const Stack& adapters) const {
  return !replicas_.empty() && std::ranges::none_of(replicas_, [&](const auto& entry) {
    return entry.second.merge.will_serve(adapters);
  });
}

void Router::place(Requests::iterator tracked, Time now) {
  const Request& request = tracked->second.request;
  std::optional<Request> bare;  // As a merged replica runs it.
  const auto form_for = [&](const Replica& replica) -> const Request& {
    if (!replica.merge.merged()) return request;
    if (!bare) {
      bare = request;
      bare->submit.adapters.clear();
      bare->adapter_sizes.clear();
    }
    return *bare;
  };

  std::vector<Candidate> candidates;
  std::vector<Epoch> epochs;
  std::optional<std::string> misfit;
  bool awaited = false;
  for (const auto& [epoch, replica] : replicas_) {
    if (!replica.merge.will_serve(request.submit.adapters)) continue;
    if (!replica.merge.settled()) {
      awaited = true;
    } else if (auto reason = replica.capacity.misfit(form_for(replica))) {
      misfit = std::move(reason);
    } else {
      candidates.push_back({&replica.holdings, replica.capacity.replica.max_slots, replica.merge.merged()});
      epochs.push_back(epoch);
    }
  }
  if (!candidates.empty()) {
    const Epoch epoch = epochs[choose_replica(candidates, request.submit)];
    Replica& chosen = replicas_.at(epoch);
    chosen.holdings.on_placed(request.submit);
    tracked->second.replica = epoch;
    tracked->second.shut_out_since.reset();
    actions_.to_batchers.emplace_back(epoch, form_for(chosen));
  } else if (misfit && !awaited) {
    fail(tracked, 400, "the request fits no replica: " + *misfit, now);
  }
}

void Router::on_tick(Time now) {
  for (auto next = requests_.begin(); next != requests_.end();) {
    const auto tracked = next++;
    std::optional<Time>& since = tracked->second.shut_out_since;
    if (tracked->second.replica || !shut_out(tracked->second.request.submit.adapters)) {
      since.reset();
    } else if (!since) {
      since = now;
    } else if (now - *since >= kMergedPatience) {
      fail(tracked, 503, kShutOut, now);
    }
  }
}

void Router::place_unplaced(Time now) {
  for (auto next = requests_.begin(); next != requests_.end();) {
    const auto tracked = next++;
    if (!tracked->second.replica) place(tracked, now);
  }
}

void Router::on_replica_up(Epoch replica, Capacity capacity, messages::ReplicaStatus status, Time now) {
  Replica joined{.capacity = std::move(capacity), .status = std::move(status)};
  joined.merge.wish(joined.capacity.replica.merge);
  replicas_.emplace(replica, std::move(joined));
  follow_merges(now);
  begin_merges();  // So that it is never shown as ready before it has merged.
  place_unplaced(now);
  broadcast(this->status());
}

void Router::on_replica_down(Epoch replica, Time now) {
  auto gone = replicas_.extract(replica);
  if (!gone) return;
  for (const messages::AdapterChoice& choice : gone.mapped().merge.end(""))
    catalog_.release(choice.digest, now);
  answer_merge_call(gone.mapped(), 503, "the replica left before it had changed its weights");
  for (auto next = requests_.begin(); next != requests_.end();) {
    const auto tracked = next++;
    Tracked& lost = tracked->second;
    if (lost.replica != replica) continue;
    lost.replica.reset();
    lost.request.submit.resumed = true;
    if (lost.stage == Stage::kRunning && ++lost.crashes == kMostCrashes) {
      fail(tracked, 503,
           fmt::format("{} workers in a row were lost while running this request", kMostCrashes), now);
    } else {
      set_stage(lost, Stage::kWaiting);
    }
  }
  place_unplaced(now);
  broadcast(status());
}

void Router::on_report(Epoch replica, Report report, Time now) {
  const auto found = replicas_.find(replica);
  if (found == replicas_.end()) return;
  found->second.status = std::move(report.status);
  for (const ResidenceChange& change : report.residences) found->second.holdings.apply(change);
  if (report.merged) on_merged(found->second, report.merged->error, now);
  for (const StageChange& change : report.stages) {
    const auto tracked = find_on(replica, change.ticket);
    if (tracked != requests_.end()) set_stage(tracked->second, change.stage);
  }
  std::map<Epoch, messages::Tokens> by_gateway;
  for (auto& [ticket, progress] : report.progress) {
    const auto tracked = find_on(replica, ticket);
    if (tracked == requests_.end()) continue;
    for (const model::ScoredToken& scored : progress.tokens) tracked->second.request.confirm(scored.token);
    tracked->second.crashes = 0;
    const bool finished = progress.finish != Finish::kNone;
    by_gateway[tracked->second.gateway].requests.push_back(std::move(progress));
    if (finished) forget(tracked, now);
  }
  for (auto& [gateway, tokens] : by_gateway) actions_.to_gateways.emplace_back(gateway, std::move(tokens));
  for (auto& [ticket, failure] : report.failures) {
    const auto tracked = find_on(replica, ticket);
    if (tracked != requests_.end()) fail(tracked, failure.status, std::move(failure.message), now);
  }
}

void Router::on_store_change(const StoreChange& change, Time now) {
  catalog_.apply(change, now);
  broadcast(change.names);
  follow_merges(now);
}

Router::Actions Router::take_actions() {
  begin_merges();
  for (const std::string& digest : catalog_.take_retired()) {
    for (const auto& [epoch, replica] : replicas_) actions_.to_batchers.emplace_back(epoch, Retire{digest});
  }
  return std::exchange(actions_, {});
}

messages::ClusterStatus Router::status() const {
  messages::ClusterStatus status;
  const std::optional<AdapterSize> mean = catalog_.mean_size();
  for (const auto& [epoch, replica] : replicas_) {
    replica.merge.describe(status.replicas.emplace_back(replica.status));
    const Capacity& capacity = replica.capacity;
    status.max_adapters += capacity.replica.pages / (mean ? mean->pages(capacity.tiles_per_page) : 1);
  }
  std::set<std::string_view> running;
  std::set<std::string_view> waiting;
  for (const auto& [ticket, tracked] : requests_) {
    if (!tracked.replica) ++status.unplaced;
    for (const messages::AdapterChoice& choice : tracked.request.submit.adapters) {
      (tracked.stage == Stage::kRunning ? running : waiting).insert(choice.digest);
    }
  }
  status.running_digests.assign(running.begin(), running.end());
  status.waiting_digests.assign(waiting.begin(), waiting.end());
  return status;
}

Router::Requests::iterator Router::find_on(Epoch replica, Ticket ticket) {
  const auto tracked = requests_.find(ticket);
  return tracked != requests_.end() && tracked->second.replica == replica ? tracked : requests_.end();
}

void Router::set_stage(Tracked& tracked, Stage stage) {
  running_ += static_cast<int>(stage == Stage::kRunning) - static_cast<int>(tracked.stage == Stage::kRunning);
  tracked.stage = stage;
}

void Router::withdraw(Requests::iterator tracked, Time now) {
  if (const auto replica = tracked->second.replica)
    actions_.to_batchers.emplace_back(*replica, Withdraw{tracked->first});
  forget(tracked, now);
}

void Router::fail(Requests::iterator tracked, int status, std::string message, Time now) {
  const messages::RequestId id = tracked->second.request.submit.id;
  actions_.to_gateways.emplace_back(tracked->second.gateway,
                                    messages::Failure{id, status, std::move(message)});
  forget(tracked, now);
}

void Router::forget(Requests::iterator tracked, Time now) {
  Tracked& ended = tracked->second;
  set_stage(ended, Stage::kWaiting);
  if (ended.replica) replicas_.at(*ended.replica).holdings.on_left(ended.request.submit);
  for (const messages::AdapterChoice& choice : ended.request.submit.adapters)
    catalog_.release(choice.digest, now);
  tickets_.erase(ended.request.submit.id);
  requests_.erase(tracked);
}

void Router::broadcast(const messages::Message& message) {
  for (const Epoch gateway : gateways_) actions_.to_gateways.emplace_back(gateway, message);
}

}  // namespace lorafleet::scheduler
