// A request's arrival and end, and the way back of its tokens to their gateway.
#include "scheduler/router.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "config/logging.h"

namespace lorafleet::scheduler {
namespace {

using messages::Finish;

// Gateways check all this for their clients. It is checked again because it indexes a device's memory.
bool well_formed(const messages::Submit& submit, int vocab) {
  const auto known = [vocab](model::Token token) { return token >= 0 && token < vocab; };
  const model::Sampling& sampling = submit.sampling;
  return submit.prompt_length > 0 && submit.prompt_length <= std::ssize(submit.tokens) &&
         submit.max_tokens >= 0 && submit.score_from >= 0 && std::isnormal(submit.share) &&
         submit.share > 0 && sampling.top_logprobs <= model::kMaxTopLogprobs &&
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
    Tracked& tracked = (next++)->second;
    if (tracked.gateway == gateway) cancel(tracked, now);
  }
  follow_trials(now);
}

void Router::on_submit(Epoch gateway, messages::Submit submit, Time now) {
  // A gateway may resume a request in its new epoch before its old one has timed out here.
  if (const auto earlier = by_id_.find(submit.id); earlier != by_id_.end()) {
    if (earlier->second->gateway > gateway) return;
    cancel(*earlier->second, now);
    follow_trials(now);
  }
  if (auto failure = objection_to(submit, now)) {
    config::log_request(spdlog::level::debug, submit.trace, "the request is refused with {}: {}",
                        failure->status, failure->message);
    actions_.to_gateways.emplace_back(gateway, std::move(*failure));
    return;
  }
  Request request{.submit = std::move(submit), .arrival = now};
  if (const Finish finish = request.finish(); finish != Finish::kNone) {
    const messages::Progress last{.id = request.submit.id, .position = request.length(), .finish = finish};
    actions_.to_gateways.emplace_back(gateway, messages::Tokens{{last}});
    return;
  }
  if (!make_room_for(gateway, request.submit, now)) return;
  for (const messages::AdapterChoice& choice : request.submit.adapters) {
    request.adapter_sizes.push_back(*catalog_.size_of(choice.digest));
    catalog_.hold(choice.digest);
  }
  const Serial serial{++serials_};
  Tracked& tracked =
      requests_[serial] = {.serial = serial, .request = std::move(request), .gateway = gateway};
  if (const int deadline_ms = tracked.request.submit.deadline_ms; deadline_ms > 0) {
    tracked.deadline = now + std::chrono::milliseconds(deadline_ms);
    timers_.emplace(*tracked.deadline, serial);
  }
  by_id_.emplace(tracked.request.submit.id, &tracked);
  unplaced_.insert(serial);
  background_ += static_cast<int>(tracked.request.submit.background);
  waiting_room_.enter(tracked);
  place(tracked, now);
}

std::optional<messages::Failure> Router::objection_to(const messages::Submit& submit, Time now) const {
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
  if (auto reason = quarantine_.objection_to(submit, now))
    return failure(status_in_quarantine(submit), *reason);
  if (auto reason = submit.resumed ? std::nullopt : shut_out(submit)) return failure(503, *reason);
  return std::nullopt;
}

// Refuses the request and returns false, if its tenant is the one that must give way.
bool Router::make_room_for(Epoch gateway, const messages::Submit& submit, Time now) {
  const WaitingRoom::Verdict verdict = waiting_room_.judge(submit);
  if (verdict.admitted && !verdict.displaced) return true;
  std::string message =
      fmt::format("{} requests are already waiting, which is the limit (--max-waiting-requests)",
                  limits_.max_waiting_requests);
  if (verdict.displaced) {
    Tracked& displaced = requests_.at(*verdict.displaced);
    withdraw(displaced);
    fail(displaced, 429, std::move(message), now);
    follow_trials(now);
  } else {
    config::log_request(spdlog::level::debug, submit.trace, "the request is refused with 429: {}", message);
    actions_.to_gateways.emplace_back(gateway, messages::Failure{submit.id, 429, std::move(message)});
  }
  return verdict.admitted;
}

void Router::on_cancel(Epoch gateway, messages::RequestId id, Time now) {
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || found->second->gateway != gateway) return;
  cancel(*found->second, now);
  follow_trials(now);
}

void Router::on_tick(Time now) {
  while (!timers_.empty() && timers_.begin()->first <= now) {
    Tracked& tracked = requests_.at(timers_.begin()->second);
    withdraw(tracked);
    if (tracked.stranding && tracked.stranding->until <= now) {
      fail(tracked, 503, tracked.stranding->reason, now);
    } else {
      fail(tracked, 504, "the request did not end by its deadline", now);
    }
  }
  quarantine_.expire(now);
  follow_trials(now);
}

// A ticket names one stay on one replica, so whatever is reported of an earlier stay is dropped.
void Router::on_report(Epoch epoch, Report report, Time now) {
  const auto found = replicas_.find(epoch);
  if (found == replicas_.end()) return;
  Replica& replica = found->second;
  replica.status = std::move(report.status);
  for (const ResidenceChange& change : report.residences) replica.holdings.apply(change);
  for (const auto [ticket, touched] : report.touches) {
    if (Tracked* tracked = replica.find(ticket)) tracked->touched = touched;
  }
  for (const StageChange& change : report.stages) {
    if (Tracked* tracked = replica.find(change.ticket)) set_stage(*tracked, change.stage);
  }
  take_progress(replica, std::move(report.progress), now);
  for (auto& [ticket, failure] : report.failures) {
    if (Tracked* tracked = replica.find(ticket))
      fail(*tracked, failure.status, std::move(failure.message), now);
  }
  if (report.merged) on_merged(replica, report.merged->error, now);
  if (report.drained) on_drained(replica);
  if (report.leaving) {
    replica.leaving = true;
    drain(replica, now);
  }
  follow_trials(now);
}

void Router::take_progress(Replica& replica, std::vector<TicketProgress> progress, Time now) {
  std::map<Epoch, messages::Tokens> by_gateway;
  for (auto& [ticket, news] : progress) {
    Tracked* tracked = replica.find(ticket);
    if (tracked == nullptr) continue;
    Request& request = tracked->request;
    if (!request.first_admission) {
      request.first_admission = {news.cached_tokens, news.queued_us};
      recent_adapters_.add(request.submit.adapters);
    }
    for (const model::ScoredToken& scored : news.tokens) request.confirm(scored.token);
    tracked->suspicion.on_tokens(std::ssize(news.tokens));
    if (tracked == on_trial_ && !tracked->suspicion.suspect()) {
      suspects_.erase(tracked->serial);
      on_trial_ = nullptr;
    }
    const bool finished = news.finish != Finish::kNone;
    by_gateway[tracked->gateway].requests.push_back(std::move(news));
    if (!finished) continue;
    config::log_request(spdlog::level::debug, request.submit.trace,
                        "the request ended on replica {} after {} tokens", replica.id(), request.generated());
    forget(*tracked, now);
  }
  for (auto& [gateway, tokens] : by_gateway) actions_.to_gateways.emplace_back(gateway, std::move(tokens));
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
  const auto first_timer = timers_.empty() ? std::nullopt : std::optional(timers_.begin()->first);
  for (const std::optional<Time>& time : {first_timer, trials_adjourned_until_, quarantine_.next_expiry()}) {
    if (time) actions_.next_tick = std::min(*time, actions_.next_tick.value_or(*time));
  }
  return std::exchange(actions_, {});
}

void Router::set_stage(Tracked& tracked, Stage stage) {
  if (std::exchange(tracked.stage, stage) == stage) return;
  if (stage == Stage::kWaiting) return waiting_room_.enter(tracked);
  waiting_room_.leave(tracked);
  tracked.touched = true;
  tracked.request.submit.resumed = true;
}

void Router::cancel(Tracked& tracked, Time now) {
  config::log_request(spdlog::level::debug, tracked.request.submit.trace, "the request is cancelled");
  withdraw(tracked);
  forget(tracked, now);
}

// No batcher may still have the request.
void Router::fail(Tracked& tracked, int status, std::string message, Time now) {
  const messages::Submit& submit = tracked.request.submit;
  // Without the message, which may quote the request's schema.
  config::log_request(spdlog::level::debug, submit.trace, "the request failed with {}", status);
  actions_.to_gateways.emplace_back(tracked.gateway,
                                    messages::Failure{submit.id, status, std::move(message)});
  forget(tracked, now);
}

void Router::forget(Tracked& tracked, Time now) {
  const Serial serial = tracked.serial;
  detach(tracked);
  strand(tracked, std::nullopt, now);
  if (tracked.deadline) timers_.erase({*tracked.deadline, serial});
  waiting_room_.leave(tracked);
  unplaced_.erase(serial);
  background_ -= static_cast<int>(tracked.request.submit.background);
  suspects_.erase(serial);
  for (const messages::AdapterChoice& choice : tracked.request.submit.adapters)
    catalog_.release(choice.digest, now);
  by_id_.erase(tracked.request.submit.id);
  requests_.erase(serial);
}

void Router::broadcast(const messages::Message& message) {
  for (const Epoch gateway : gateways_) actions_.to_gateways.emplace_back(gateway, message);
}

void Router::answer(const Caller& caller, int status, std::string message) {
  actions_.to_gateways.emplace_back(caller.first,
                                    messages::AdapterReply{caller.second, status, std::move(message)});
}

}  // namespace lorafleet::scheduler
