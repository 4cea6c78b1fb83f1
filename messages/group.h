// How the nodes of one replica find each other: each sends the scheduler a join, and gets one answer.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "messages/steps.h"

namespace lorafleet::messages {

// Where node 0 listens for the others, and what they must say there.
struct MeetingPlace {
  std::string host;
  uint16_t port = 0;
  std::string secret;
  bool operator==(const MeetingPlace&) const = default;
};

struct GroupJoin {
  std::string group;
  int nodes = 0;
  int node_rank = 0;
  std::map<std::string, std::string> terms;  // By flag: what all nodes must have in common.
  MeetingPlace place;                        // From node 0 alone.
  bool operator==(const GroupJoin&) const = default;
};

// Comes once all nodes have joined, or the node is refused.
struct GroupAnswer {
  std::string refusal;
  MeetingPlace place;
  bool operator==(const GroupAnswer&) const = default;
};

GroupMessage wrap(const GroupJoin& join);
GroupMessage wrap(const GroupAnswer& answer);
// Nothing if the body is malformed.
std::optional<GroupJoin> read_join(const GroupMessage& message);
std::optional<GroupAnswer> read_answer(const GroupMessage& message);

}  // namespace lorafleet::messages
