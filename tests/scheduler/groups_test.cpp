// How the nodes of a replica are introduced to each other.
#include "scheduler/cluster/groups.h"

#include <gmock/gmock.h>

namespace lorafleet::scheduler {
namespace {

using messages::Epoch;
using testing::HasSubstr;

messages::GroupMessage join(const std::string& group, int node_rank, int nodes = 2) {
  return wrap(messages::GroupJoin{.group = group,
                                  .nodes = nodes,
                                  .node_rank = node_rank,
                                  .place = {.host = group, .port = static_cast<uint16_t>(100 + node_rank)}});
}

TEST(Groups, EachWholeGroupLearnsWhereItsOwnNodeZeroListens) {
  Groups groups;
  EXPECT_TRUE(groups.on_message(Epoch{1}, join("a", 0)).empty());
  EXPECT_TRUE(groups.on_message(Epoch{2}, join("b", 0)).empty());
  const std::vector<Groups::Letter> letters = groups.on_message(Epoch{3}, join("a", 1));
  ASSERT_EQ(letters.size(), 2);
  EXPECT_TRUE(letters[0].to == Epoch{1} && letters[1].to == Epoch{3});
  for (const Groups::Letter& letter : letters)
    EXPECT_EQ(letter.answer, (messages::GroupAnswer{.place = {"a", 100}}));
  EXPECT_TRUE(groups.on_message(Epoch{4}, join("a", 1)).empty()) << "a restarted node waits for the others";
}

TEST(Groups, ANodeThatLeftIsNotWaitedWith) {
  Groups groups;
  groups.on_message(Epoch{1}, join("a", 0));
  groups.on_down(Epoch{1});
  EXPECT_TRUE(groups.on_message(Epoch{2}, join("a", 1)).empty());
}

TEST(Groups, AJoinThatMakesNoSenseIsRefused) {
  Groups groups;
  groups.on_message(Epoch{1}, join("a", 0));
  EXPECT_THAT(groups.on_message(Epoch{2}, join("a", 2, 3)).at(0).answer.refusal,
              HasSubstr("differ in --nodes"));
  for (const messages::GroupMessage& bad : {join("a", 2), join("a", -1), messages::GroupMessage{"8 bytes!"}})
    EXPECT_THAT(groups.on_message(Epoch{2}, bad).at(0).answer.refusal, HasSubstr("cannot read"));
  EXPECT_EQ(groups.on_message(Epoch{2}, join("a", 1)).size(), 2);
}

}  // namespace
}  // namespace lorafleet::scheduler
