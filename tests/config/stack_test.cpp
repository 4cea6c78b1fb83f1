// How a stack of adapters is typed.
#include "config/stack.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"

namespace lorafleet::config {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

TEST(Stack, KeepsItsOrderAndAStrengthIsOneByDefault) {
  EXPECT_THAT(parse_stack("team/b@2:0.5, a ,c : -1e-1"),
              ElementsAre(StackItem{"team/b@2", 0.5F}, StackItem{"a", 1}, StackItem{"c", -0.1F}));
}

TEST(Stack, TheLastColonBeginsTheStrength) {
  EXPECT_THAT(parse_stack("runs/12:30:1"), ElementsAre(StackItem{"runs/12:30", 1}));
}

TEST(Stack, BlankTextIsEmpty) { EXPECT_THAT(parse_stack(" "), IsEmpty()); }

TEST(Stack, AnEmptyNameIsRefused) {
  for (const char* text : {",", "a,", "a,,b", ":1"}) {
    EXPECT_THAT([&] { parse_stack(text); }, ThrowsMessage<InputError>(HasSubstr("empty name"))) << text;
  }
}

TEST(Stack, AStrengthIsAFiniteNumber) {
  for (const std::string strength : {"", "half", "0.5x", "nan", "inf", "1e99"}) {
    EXPECT_THAT([&] { parse_stack("a:" + strength); },
                ThrowsMessage<InputError>(HasSubstr("'a' must be a number, not '" + strength + "'")));
  }
}

}  // namespace
}  // namespace lorafleet::config
