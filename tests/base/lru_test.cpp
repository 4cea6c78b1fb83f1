// The order in which an Lru drops its entries.
#include "base/lru.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

namespace lorafleet {
namespace {

TEST(Lru, DropsTheEntriesUsedLongestAgoUntilThereIsRoom) {
  Lru<std::string, int> lru;
  lru.put("a", 1, 30);
  lru.put("b", 2, 30);
  lru.put("c", 3, 30);
  EXPECT_EQ(*lru.use("a"), 1);
  std::vector<std::string> dropped;
  lru.make_room(50, 100, [&](const std::string& key) { dropped.push_back(key); });
  EXPECT_THAT(dropped, testing::ElementsAre("b", "c"));
  EXPECT_EQ(lru.use("b"), nullptr);
}

TEST(Lru, AReplacedEntryCountsOnce) {
  Lru<std::pair<int, int>, int> lru;
  lru.put({0, 0}, 1, 60);
  lru.put({0, 0}, 2, 60);
  lru.make_room(40, 100);
  EXPECT_EQ(*lru.use({0, 0}), 2);
  lru.make_room(200, 100);
  EXPECT_EQ(lru.size(), 0U);
}

}  // namespace
}  // namespace lorafleet
