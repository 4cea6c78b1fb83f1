// The host tier stays within its budget.
#include "worker/adapters/host_cache.h"

#include <gtest/gtest.h>

namespace lorafleet::worker {
namespace {

Packing packed() { return {{std::make_shared<kernels::PackedAdapter>()}}; }

TEST(HostCache, DropsTheAdapterThatWasUsedLongestAgo) {
  HostCache cache(100);
  const Packing first = packed();
  cache.insert("a", first, 40);
  cache.insert("b", packed(), 40);
  EXPECT_EQ(cache.find("a")->slices, first.slices);
  cache.insert("c", packed(), 40);
  EXPECT_TRUE(cache.find("a"));
  EXPECT_FALSE(cache.find("b"));
  EXPECT_TRUE(cache.find("c"));
}

TEST(HostCache, AnAdapterLargerThanTheCacheDisplacesNothing) {
  HostCache cache(100);
  cache.insert("a", packed(), 100);
  cache.insert("huge", packed(), 101);
  EXPECT_TRUE(cache.find("a"));
  EXPECT_FALSE(cache.find("huge"));
}

}  // namespace
}  // namespace lorafleet::worker
