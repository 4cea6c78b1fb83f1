// The router's replicas: how they join, drain and are lost, and what it says of them.
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "scheduler/router.h"

namespace lorafleet::scheduler {
namespace {

constexpr uint32_t kFirstProtocolWithConstraintsAndDraining = 3;

}  // namespace

void Router::on_replica_up(Epoch epoch, Capacity capacity, messages::ReplicaStatus status, Time now,
                           uint32_t protocol) {
  const int slots = capacity.replica.max_slots;
  Replica joined{.epoch = epoch,
                 .capacity = std::move(capacity),
                 .status = std::move(status),
                 .older = protocol < kFirstProtocolWithConstraintsAndDraining,
                 .holdings = Holdings(slots)};
  Replica& replica = replicas_.emplace(epoch, std::move(joined)).first->second;
  if (replica.capacity.replica.drained) replica.duty = Duty::kDrained;
  missing_replicas_ = std::max(0, missing_replicas_ - 1);
  replica.merge.wish(replica.capacity.replica.merge);
  follow_merges(now);
  begin_merges();  // So that it is never shown as ready before it has merged.
  if (replica.duty == Duty::kServing) put_to_work(replica, now);
  broadcast(this->status());
}

void Router::put_to_work(Replica& replica, Time now) {
  replica.duty = Duty::kServing;
  follow_trials(now);
  place_unplaced(now);
  share_load_with(replica, now);
  if (!replica.merge.settled() || replica.merge.merged() || replica.epoch == ward_) return;
  for (std::string& digest : recent_adapters_.hottest()) {
    if (catalog_.size_of(digest) && !quarantine_.holds_for_anyone(digest))
      actions_.to_batchers.emplace_back(replica.epoch, messages::PrefetchAdapter{std::move(digest)});
  }
}

void Router::on_replica_down(Epoch epoch, Time now) {
  const auto found = replicas_.find(epoch);
  if (found == replicas_.end()) return;
  Replica& replica = found->second;
  for (const messages::AdapterChoice& choice : replica.merge.end("")) catalog_.release(choice.digest, now);
  answer_merge_call(replica, 503, "the replica left before it had changed its weights");
  answer_drain_calls(replica, 200, fmt::format("Success: replica '{}' has left.", replica.id()));
  if (replica.duty == Duty::kServing) {
    ++lost_replicas_;
    ++missing_replicas_;
    last_loss_ = now;
  }
  blame(replica, now);
  failovers_ += replica.requests.size();
  while (!replica.requests.empty()) detach(*replica.requests.begin()->second);
  replicas_.erase(found);
  unsettled_.erase(epoch);
  std::erase_if(actions_.to_batchers, [epoch](const auto& order) { return order.first == epoch; });
  follow_trials(now);
  place_unplaced(now);
  broadcast(status());
}

// Answers the caller if there is not just one such replica.
Router::Replica* Router::find_by_id(const std::string& id, const Caller& caller, std::string_view verb) {
  const auto has_id = [&](const auto& entry) { return entry.second.id() == id; };
  const auto count = std::ranges::count_if(replicas_, has_id);
  if (count == 1) return &std::ranges::find_if(replicas_, has_id)->second;
  answer(caller, count == 0 ? 404 : 409,
         fmt::format("cannot {} replica '{}': {}", verb, id,
                     count == 0 ? "no replica has that id; /v1/cluster lists them"
                                : "several replicas have that id"));
  return nullptr;
}

void Router::on_drain(Epoch gateway, const messages::DrainReplica& call, Time now) {
  const Caller caller{gateway, call.call};
  Replica* replica = find_by_id(call.replica, caller, call.undo ? "undrain" : "drain");
  if (replica == nullptr) return;
  if (!call.undo) {
    replica->drain_calls.push_back(caller);
    return drain(*replica, now);
  }
  if (replica->leaving)
    return answer(caller, 409,
                  fmt::format("cannot undrain replica '{}': its worker is stopping", call.replica));
  if (replica->duty != Duty::kServing) {
    spdlog::info("replica {} is back at work", replica->id());
    answer_drain_calls(*replica, 409, "a later call has put the replica back to work");
    actions_.to_batchers.emplace_back(replica->epoch, Drain{.undo = true, .tell_worker = !replica->older});
    put_to_work(*replica, now);
    broadcast(status());
  }
  answer(caller, 200, fmt::format("Success: replica '{}' takes requests.", call.replica));
}

// Also for one that is drained already, as each Leave and each call wants an answer.
void Router::drain(Replica& replica, Time now) {
  const bool was_serving = replica.duty == Duty::kServing;
  if (was_serving) {
    spdlog::info("replica {} is draining: {} requests move", replica.id(), replica.requests.size());
    replica.duty = Duty::kDraining;
    evacuate(replica, now);
    follow_trials(now);
    place_unplaced(now);
    broadcast(status());
  }
  actions_.to_batchers.emplace_back(replica.epoch, Drain{.tell_worker = !replica.older});
}

void Router::on_drained(Replica& replica) {
  if (replica.duty == Duty::kServing) return;  // Undone since.
  if (std::exchange(replica.duty, Duty::kDrained) != Duty::kDrained) broadcast(status());
  answer_drain_calls(replica, 200, fmt::format("Success: replica '{}' is drained.", replica.id()));
}

void Router::answer_drain_calls(Replica& replica, int status, const std::string& message) {
  for (const Caller& caller : std::exchange(replica.drain_calls, {})) answer(caller, status, message);
}

void Router::on_demand(int desired_replicas, int64_t job_lines) {
  desired_replicas_ = desired_replicas;
  job_lines_ = job_lines;
}

void Router::on_status_query(Epoch gateway, messages::CallId call) {
  messages::ClusterStatus reply = status();
  reply.call = call;
  auto listed = reply.replicas.begin();
  for (const auto& [epoch, replica] : replicas_) {
    const std::set<std::string>& residents = replica.holdings.residents();
    (listed++)->resident_digests.assign(residents.begin(), residents.end());
  }
  actions_.to_gateways.emplace_back(gateway, std::move(reply));
}

messages::ClusterStatus Router::summary() const {
  messages::ClusterStatus status{.unplaced = static_cast<int>(unplaced_.size()),
                                 .quarantined = quarantine_.list(),
                                 .failovers = failovers_,
                                 .lost_replicas = lost_replicas_,
                                 .background = background_,
                                 .job_lines = job_lines_,
                                 .desired_replicas = desired_replicas_};
  const std::optional<AdapterSize> mean = catalog_.mean_size();
  for (const auto& [epoch, replica] : replicas_) {
    messages::ReplicaStatus& listed = status.replicas.emplace_back(replica.status);
    replica.merge.describe(listed);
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
  for (const auto& [serial, tracked] : requests_) {
    for (const messages::AdapterChoice& choice : tracked.request.submit.adapters) {
      (tracked.stage == Stage::kRunning ? running : waiting).insert(choice.digest);
    }
  }
  status.running_digests.assign(running.begin(), running.end());
  status.waiting_digests.assign(waiting.begin(), waiting.end());
  return status;
}

}  // namespace lorafleet::scheduler
