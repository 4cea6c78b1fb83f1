// Stop strings, wherever the pieces are cut.
#include "gateway/reply/stop_strings.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace lorafleet::gateway {
namespace {

// The text before the first stop string to end, looked for in the whole text.
std::string cut_plainly(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return text.substr(0, end - longest);
  }
  return text;
}

TEST(StopStrings, EveryWayOfCuttingATextGivesTheSameResult) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  const auto word = [&](size_t length) {
    std::string text(length, ' ');
    for (char& c : text) c = static_cast<char>('a' + random() % 3);
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> stops = {word(2 + random() % 4), word(3 + random() % 4)};
    const std::string text = word(30);
    StopStrings matcher(stops, false);
    std::string shown;
    for (size_t at = 0; at < text.size() && matcher.found() == nullptr;) {
      const size_t length = random() % 5;
      shown += matcher.push(text.substr(at, length));
      at += length;
    }
    ASSERT_EQ(shown + matcher.flush(), cut_plainly(text, stops))
        << text << " " << stops[0] << " " << stops[1];
  }
}

TEST(StopStrings, HoldsBackOnlyWhatMayStartAStop) {
  const std::vector<std::string> stops = {"€nd"};
  StopStrings matcher(stops, false);
  EXPECT_EQ(matcher.push("5 €"), "5 ");
  EXPECT_EQ(matcher.push("n"), "");
  EXPECT_EQ(matcher.push("o ₭"), "€no ₭");
  EXPECT_EQ(matcher.found(), nullptr);
}

TEST(StopStrings, CanKeepTheStop) {
  const std::vector<std::string> stops = {"x", "END"};
  StopStrings matcher(stops, true);
  EXPECT_EQ(matcher.push("the EN"), "the ");
  EXPECT_EQ(matcher.push("D of x"), "END");
  EXPECT_EQ(matcher.found(), &stops[1]);
}

TEST(StopStrings, AStopThatPassedIsNotFoundLater) {
  const std::vector<std::string> stops = {"ab", "abcd"};
  StopStrings matcher(stops, false);
  EXPECT_EQ(matcher.pass("ab"), "");
  EXPECT_EQ(matcher.push("ca"), "abc");
  EXPECT_EQ(matcher.found(), nullptr);
  EXPECT_EQ(matcher.push("b"), "");
  EXPECT_EQ(matcher.found(), &stops[0]);
}

}  // namespace
}  // namespace lorafleet::gateway
