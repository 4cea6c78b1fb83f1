// Introduces the nodes of a replica to each other. It forgets a group once it is whole.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "messages/frame.h"
#include "messages/group.h"

namespace lorafleet::scheduler {

class Groups {
 public:
  struct Letter {
    messages::Epoch to = {};
    messages::GroupAnswer answer;
  };

  // From a member link.
  std::vector<Letter> on_message(messages::Epoch member, const messages::GroupMessage& message);
  void on_down(messages::Epoch member);

 private:
  struct Member {
    messages::Epoch epoch = {};
    messages::GroupJoin join;
  };

  std::map<std::string, std::map<int, Member>> waiting_;  // By group, then node rank.
};

}  // namespace lorafleet::scheduler
