// When a response's buffer overflows.
#include "http/outbox.h"

#include <gtest/gtest.h>

namespace lorafleet::http {
namespace {

TEST(Outbox, OnlyWhatPilesUpBehindTheFirstPieceCounts) {
  Outbox outbox(10, [](Outbox::State) {});
  const std::string large(100, 'x');
  outbox.put(large, Outbox::State::kOpen);
  outbox.put("more", Outbox::State::kOpen);
  EXPECT_EQ(outbox.take().bytes, large + "more");

  outbox.put("first", Outbox::State::kOpen);
  outbox.put(large, Outbox::State::kOpen);
  EXPECT_FALSE(outbox.broken());
  outbox.put("last", Outbox::State::kComplete);
  EXPECT_TRUE(outbox.broken());
  EXPECT_EQ(outbox.take().bytes, "");
}

}  // namespace
}  // namespace lorafleet::http
