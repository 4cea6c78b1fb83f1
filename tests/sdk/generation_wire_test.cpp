// What the SDK makes of a reply's JSON.
#include "sdk/generation_wire.h"

#include <gtest/gtest.h>

namespace lorafleet::sdk {
namespace {

TEST(GenerationWireTest, AStreamsThinkingIsKeptApartFromItsText) {
  Reply reply;
  EXPECT_EQ(read_event(R"({"choices": [{"delta": {"content": "", "reasoning": "a"}}]})", reply), "");
  EXPECT_EQ(read_event(R"({"choices": [{"delta": {"content": "c", "reasoning": "b"}}]})", reply), "c");
  EXPECT_EQ(reply.reasoning, "ab");
  EXPECT_EQ(reply.text, "c");
}

}  // namespace
}  // namespace lorafleet::sdk
