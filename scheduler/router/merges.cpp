// A merge under way holds its adapters' content.
#include "scheduler/router/merges.h"

#include <fmt/format.h>

#include "base/error.h"

namespace lorafleet::scheduler {
namespace {

constexpr const char* kMergeFact = "merge:";

}  // namespace

void MergeCoordinator::recall(const std::map<std::string, std::string>& facts) {
  for (const auto& fact : facts) {
    if (fact.first.starts_with(kMergeFact)) asked_.insert(fact);
  }
}

void MergeCoordinator::on_replica_up(RoutedReplica& replica) {
  const std::string& flag = replica.capacity.replica.merge;
  const auto asked = asked_.find(kMergeFact + replica.id());
  if (asked != asked_.end() && asked->second.starts_with(flag + "\n"))
    return replica.merge.wish(asked->second.substr(flag.size() + 1));
  if (asked != asked_.end()) outbox_.to_store(SaveFact{asked_.extract(asked).key()});
  replica.merge.wish(flag);
}

bool MergeCoordinator::on_call(RoutedReplica& replica, const PendingCall& call, const std::string& stack) {
  try {
    resolve_merge(stack, catalog_, vocab_);
  } catch (const InputError& error) {
    outbox_.reply(call, dynamic_cast<const NotFoundError*>(&error) != nullptr ? 404 : 400,
                  fmt::format("cannot change replica '{}': {}", replica.id(), error.what()));
    return false;
  }
  answer(replica, 409, "a later call has given the replica other adapters to merge");
  replica.merge_call = call;
  replica.merge.wish(stack);
  const std::string key = kMergeFact + replica.id();
  outbox_.to_store(SaveFact{key, asked_[key] = replica.capacity.replica.merge + "\n" + stack});
  return true;
}

void MergeCoordinator::on_merged(RoutedReplica& replica, const std::string& error, Time now) {
  for (const messages::AdapterChoice& choice : replica.merge.end(error)) catalog_.release(choice.digest, now);
}

void MergeCoordinator::on_replica_lost(RoutedReplica& replica, Time now) {
  on_merged(replica, "", now);
  answer(replica, 503, "the replica left before it had changed its weights");
  unsettled_.erase(replica.epoch);
}

bool MergeCoordinator::follow_catalog() {
  bool changed = false;
  for (auto& [epoch, replica] : replicas_.all()) {
    replica.merge.follow(catalog_, vocab_);
    const bool settled = replica.merge.settled();
    changed |= settled ? unsettled_.erase(epoch) > 0 : unsettled_.insert(epoch).second;
    if (!settled) continue;
    const std::string& error = replica.merge.error();
    if (!error.empty()) {
      answer(replica, 400, "cannot merge: " + error);
    } else {
      answer(replica, 200,
             fmt::format("Success: replica '{}' is {}.", replica.id(),
                         replica.merge.merged() ? "merged" : "unmerged"));
    }
  }
  return changed;
}

bool MergeCoordinator::begin_merges() {
  bool any = false;
  for (const Epoch epoch : unsettled_) {
    RoutedReplica& replica = *replicas_.find(epoch);
    if (!replica.requests.empty()) continue;
    std::optional<Stack> stack = replica.merge.begin();
    if (!stack) continue;
    for (const messages::AdapterChoice& choice : *stack) catalog_.hold(choice.digest);
    outbox_.to_batcher(epoch, messages::MergeAdapters{std::move(*stack)});
    any = true;
  }
  return any;
}

void MergeCoordinator::answer(RoutedReplica& replica, int status, std::string message) {
  if (const auto call = std::exchange(replica.merge_call, std::nullopt))
    outbox_.reply(*call, status, std::move(message));
}

}  // namespace lorafleet::scheduler
