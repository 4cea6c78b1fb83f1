// What a reply splits into, however it is cut into pieces.
#include "text/tools/thinking.h"

#include <gtest/gtest.h>

namespace lorafleet::text {
namespace {

void expect_split(bool opened, std::string_view reply, std::string_view thought, std::string_view answer) {
  for (size_t cut = 0; cut <= reply.size(); ++cut) {
    ThinkingSplitter splitter({kThinkTags, opened});
    std::string text = splitter.push(reply.substr(0, cut));
    text += splitter.push(reply.substr(cut));
    text += splitter.finish();
    EXPECT_EQ(text, answer) << reply << " cut at " << cut;
    EXPECT_EQ(splitter.take_thought(), thought) << reply << " cut at " << cut;
  }
}

TEST(ThinkingTest, TheBlockIsTakenFromTheStart) {
  expect_split(false, "<think>\na < b\n\n</thin\n</think>\n\nc</think>", "a < b\n\n</thin", "c</think>");
  expect_split(true, "a</think>b", "a", "b");
  expect_split(true, "unfinished </th", "unfinished </th", "");
}

TEST(ThinkingTest, OtherRepliesStayWhole) {
  for (const char* reply : {"\n plain", "<thin", "a<think>b</think>"}) expect_split(false, reply, "", reply);
}

TEST(ThinkingTest, ThePromptOpensOrClosesTheBlock) {
  EXPECT_TRUE(thinking_after(kThinkTags, "[assistant]<think>\n", "").value_or(Thinking{}).opened);
  EXPECT_FALSE(
      thinking_after(kThinkTags, "<think>[assistant]", "").value_or(Thinking{.opened = true}).opened);
  EXPECT_FALSE(thinking_after(kThinkTags, "[assistant]<think></think>\n\n", ""));
  EXPECT_FALSE(thinking_after(kThinkTags, "[assistant]It is", "It is"));
}

}  // namespace
}  // namespace lorafleet::text
