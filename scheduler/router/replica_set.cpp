// Finds replicas by epoch, by id, and for a request.
#include "scheduler/router/replica_set.h"

#include <utility>

#include "messages/cache_key.h"

namespace lorafleet::scheduler {
RoutedRequest* RoutedReplica::find(Ticket ticket) const {
  const auto found = requests.find(ticket);
  return found == requests.end() ? nullptr : found->second;
}

bool RoutedReplica::takes(const messages::Submit& submit) const {
  return duty == Duty::kServing && merge.will_serve(submit.adapters);
}

Request RoutedReplica::form_of(Request request) const {
  if (merge.merged()) {
    request.submit.adapters.clear();
    request.adapter_sizes.clear();
  }
  for (messages::AdapterChoice& choice : request.submit.adapters)
    choice = {cache_key(choice), choice.strength};
  return request;
}

std::optional<std::string> RoutedReplica::misfit(const Request& request) const {
  return merge.merged() ? capacity.misfit(form_of(request)) : capacity.misfit(request);
}

RoutedReplica& ReplicaSet::add(Epoch epoch, Capacity capacity, messages::ReplicaStatus status) {
  const int slots = capacity.replica.max_slots;
  const Duty duty = capacity.replica.drained ? Duty::kDrained : Duty::kServing;
  RoutedReplica joined{.epoch = epoch,
                       .capacity = std::move(capacity),
                       .status = std::move(status),
                       .holdings = Holdings(slots),
                       .duty = duty};
  return replicas_.emplace(epoch, std::move(joined)).first->second;
}

RoutedReplica* ReplicaSet::find(Epoch epoch) {
  const auto found = replicas_.find(epoch);
  return found == replicas_.end() ? nullptr : &found->second;
}

std::vector<RoutedReplica*> ReplicaSet::with_id(const std::string& id) {
  std::vector<RoutedReplica*> found;
  for (auto& [epoch, replica] : replicas_) {
    if (replica.id() == id) found.push_back(&replica);
  }
  return found;
}

ReplicaSet::Search ReplicaSet::search_for(const RoutedRequest& tracked) {
  Search search;
  for (auto& [epoch, replica] : replicas_) {
    if (!replica.takes(tracked.request.submit)) continue;
    if (!replica.merge.settled() || (epoch == isolation_replica && !tracked.suspicion.suspect())) {
      search.awaited = true;
    } else {
      search.open.push_back(&replica);
    }
  }
  return search;
}

std::optional<std::string> ReplicaSet::why_none_takes(const messages::Submit& submit) const {
  bool any_serves = false;
  for (const auto& [epoch, replica] : replicas_) {
    if (replica.takes(submit)) return std::nullopt;
    any_serves = any_serves || replica.duty == Duty::kServing;
  }
  if (!any_serves) return std::nullopt;
  return "every replica is merged for other adapters; unmerge one, or start a worker without --merge";
}

}  // namespace lorafleet::scheduler
