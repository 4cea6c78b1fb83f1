// The router's side of merged replicas: one that is to change its weights first finishes its requests.
#include <fmt/format.h>

#include "config/error.h"
#include "scheduler/router.h"

namespace lorafleet::scheduler {

void Router::on_set_merge(Epoch gateway, const messages::SetMerge& call, Time now) {
  const Caller caller{gateway, call.call};
  Replica* replica = find_by_id(call.replica, caller, "change");
  if (replica == nullptr) return;
  const auto refuse = [&](int status, const char* reason) {
    answer(caller, status, fmt::format("cannot change replica '{}': {}", call.replica, reason));
  };
  try {
    resolve_merge(call.stack, catalog_, limits_.vocab);
  } catch (const NotFoundError& error) {
    return refuse(404, error.what());
  } catch (const InputError& error) {
    return refuse(400, error.what());
  }
  answer_merge_call(*replica, 409, "a later call has given the replica other adapters to merge");
  replica->merge_call = caller;
  replica->merge.wish(call.stack);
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
    changed |= settled ? unsettled_.erase(epoch) > 0 : unsettled_.insert(epoch).second;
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
  if (!changed) return;
  follow_trials(now);
  place_unplaced(now);
}

void Router::begin_merges() {
  for (const Epoch epoch : unsettled_) {
    Replica& replica = replicas_.at(epoch);
    if (!replica.requests.empty()) continue;
    std::optional<Stack> stack = replica.merge.begin();
    if (!stack) continue;
    for (const messages::AdapterChoice& choice : *stack) catalog_.hold(choice.digest);
    actions_.to_batchers.emplace_back(epoch, messages::MergeAdapters{std::move(*stack)});
    broadcast(status());
  }
}

void Router::answer_merge_call(Replica& replica, int status, std::string message) {
  if (const auto call = std::exchange(replica.merge_call, std::nullopt))
    answer(*call, status, std::move(message));
}

}  // namespace lorafleet::scheduler
