// Numbering and silence, on a fake clock.
#include "messages/link/link.h"

#include <gtest/gtest.h>

namespace lorafleet::messages {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTimeout{1000};

Link::Clock::time_point at(int ms) { return Link::Clock::time_point(milliseconds(ms)); }
Link fresh_link() { return {Epoch{1}, kTimeout, at(0)}; }

TEST(Link, AGapEndsTheEpoch) {
  Link sender = fresh_link();
  Link receiver = fresh_link();
  EXPECT_FALSE(receiver.accept(sender.stamp(Heartbeat{}, at(0)), at(0)));
  sender.stamp(Heartbeat{}, at(0));
  EXPECT_EQ(receiver.accept(sender.stamp(Heartbeat{}, at(0)), at(0)), "message 2 came in place of 1");
}

TEST(Link, ARepeatEndsTheEpoch) {
  Link receiver = fresh_link();
  const Frame frame = fresh_link().stamp(Heartbeat{}, at(0));
  EXPECT_FALSE(receiver.accept(frame, at(0)));
  EXPECT_TRUE(receiver.accept(frame, at(0)));
}

TEST(Link, SilenceEndsTheEpochAfterTheTimeout) {
  Link link = fresh_link();
  for (int ms = 50; ms <= 1000; ms += 50) EXPECT_FALSE(link.check_silence(at(ms)));
  EXPECT_TRUE(link.check_silence(at(1050)));
}

TEST(Link, ARoleThatWasPausedWaitsOneMoreTimeout) {
  Link link = fresh_link();
  for (int ms = 9000; ms <= 10000; ms += 50) EXPECT_FALSE(link.check_silence(at(ms)));
  EXPECT_TRUE(link.check_silence(at(10050)));
}

TEST(Link, AnyFrameServesAsAHeartbeat) {
  Link link = fresh_link();
  EXPECT_TRUE(link.heartbeat_due(at(300)));
  link.stamp(Message{Cancel{}}, at(300));
  EXPECT_FALSE(link.heartbeat_due(at(350)));
}

}  // namespace
}  // namespace lorafleet::messages
