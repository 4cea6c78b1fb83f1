// The router's side of merged replicas: one that is to change its weights first finishes its requests.
#include <fmt/format.h>

#include <algorithm>

#include "config/error.h"
#include "scheduler/router.h"

namespace lorafleet::scheduler {

void Router::on_set_merge(Epoch gateway, const messages::SetMerge& call, Time now) {
  const auto refuse = [&](int status, const std::string& reason) {
    actions_.to_gateways.emplace_back(
        gateway, messages::AdapterReply{call.call, status,
                                        fmt::format("cannot change replica '{}': {}", call.replica, reason)});
  };
  const auto has_id = [&](const auto& entry) { return entry.second.capacity.replica.name == call.replica; };
  const auto found = std::ranges::find_if(replicas_, has_id);
  if (found == replicas_.end()) return refuse(404, "no replica has that id; /v1/cluster lists them");
  if (std::ranges::count_if(replicas_, has_id) > 1) return refuse(409, "several replicas have that id");
  try {
    resolve_merge(call.stack, catalog_, limits_.vocab);
  } catch (const NotFoundError& error) {
    return refuse(404, error.what());
  } catch (const InputError& error) {
    return refuse(400, error.what());
  }
  Replica& replica = found->second;
  answer_merge_call(replica, 409, "a later call has given the replica other adapters to merge");
  replica.merge_call = {gateway, call.call};
  replica.merge.wish(call.stack);
  follow_merges(now);
}

void Router::on_merged(Replica& replica, const std::string& error, Time now) {
  for (const messages::AdapterChoice& choice : replica.merge.end(error)) catalog_.release(choice.digest, now);
  follow_merges(now);
  broadcast(status());
}

void Router::follow_merges(Time now) {
  bool changed = false;
  for (auto& [epoch, replica] : replicas_) {
    replica.merge.follow(catalog_, limits_.vocab);
    const bool settled = replica.merge.settled();
    changed |= std::exchange(replica.settled, settled) != settled;
    if (!settled) continue;
    const std::string& error = replica.merge.error();
    if (!error.empty()) {
      answer_merge_call(replica, 400, "cannot merge: " + error);
    } else {
      answer_merge_call(replica, 200,
                        fmt::format("Success: replica '{}' is {}.", replica.capacity.replica.name,
                                    replica.merge.merged() ? "merged" : "unmerged"));
    }
  }
  if (changed) place_unplaced(now);
}

void Router::begin_merges() {
  for (auto& [epoch, replica] : replicas_) {
    if (replica.holdings.requests() > 0) continue;
    std::optional<Stack> stack = replica.merge.begin();
    if (!stack) continue;
    for (const messages::AdapterChoice& choice : *stack) catalog_.hold(choice.digest);
    actions_.to_batchers.emplace_back(epoch, messages::MergeAdapters{std::move(*stack)});
    broadcast(status());
  }
}

void Router::answer_merge_call(Replica& replica, int status, std::string message) {
  if (const auto call = std::exchange(replica.merge_call, std::nullopt)) {
    actions_.to_gateways.emplace_back(call->first,
                                      messages::AdapterReply{call->second, status, std::move(message)});
  }
}

}  // namespace lorafleet::scheduler
