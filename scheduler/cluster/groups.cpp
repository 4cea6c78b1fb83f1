// Checks each node against those that wait, and tells all where node 0 listens.
#include "scheduler/cluster/groups.h"

#include <fmt/format.h>

namespace lorafleet::scheduler {
namespace {

using messages::GroupJoin;

// Empty if there is none.
std::string disagreement(const GroupJoin& own, const GroupJoin& other) {
  const auto differ = [&](const std::string& name, const auto& mine, const auto& theirs) {
    return fmt::format("the nodes of group '{}' differ in {}: node {} has {}, and node {} has {}", own.group,
                       name, own.node_rank, mine, other.node_rank, theirs);
  };
  if (own.nodes != other.nodes) return differ("--nodes", own.nodes, other.nodes);
  for (const auto& [name, value] : own.terms) {
    const auto found = std::ranges::find(other.terms, name, &messages::GroupTerm::name);
    if (found != other.terms.end() && found->value != value) return differ(name, value, found->value);
  }
  return "";
}

}  // namespace

std::vector<Groups::Letter> Groups::on_message(messages::Epoch member,
                                               const messages::GroupMessage& message) {
  on_down(member);
  const std::optional<GroupJoin> join = messages::try_decode<GroupJoin>(message.body);
  if (!join || join->node_rank < 0 || join->node_rank >= join->nodes)
    return {{member, {.refusal = "the scheduler cannot read this node's request to join"}}};

  std::map<int, Member>& group = waiting_[join->group];
  for (const auto& [node_rank, other] : group) {
    if (node_rank == join->node_rank) continue;
    if (std::string why = disagreement(*join, other.join); !why.empty())
      return {{member, {.refusal = std::move(why)}}};
  }
  std::vector<Letter> letters;
  // The later one stays: the earlier may be the frozen process that it replaces.
  if (const auto earlier = group.extract(join->node_rank)) {
    letters.push_back({earlier.mapped().epoch,
                       {.refusal = fmt::format("another worker has joined group '{}' with --node-rank {}",
                                               join->group, join->node_rank)}});
  }
  group[join->node_rank] = {member, *join};
  if (std::ssize(group) < join->nodes) return letters;
  for (const auto& [node_rank, node] : group)
    letters.push_back({node.epoch, {.place = group.at(0).join.place}});
  waiting_.erase(join->group);
  return letters;
}

void Groups::on_down(messages::Epoch member) {
  for (auto& [name, group] : waiting_)
    std::erase_if(group, [&](const auto& entry) { return entry.second.epoch == member; });
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace lorafleet::scheduler
